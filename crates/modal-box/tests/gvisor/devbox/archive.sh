odd=$(printf -- '-a b\\n\nc')
mkdir -p source/.git source/inner/node_modules source/broken/.git home whole
git init --quiet source/inner
(cd source && echo '*.log' | tee .gitignore > inner/.gitignore)
(cd source && echo 1 | tee "./$odd" other a.log broken/a inner/a inner/a.log inner/gone inner/node_modules/a > inner/node_modules/b)
git -C source/inner add node_modules/a gone
rm source/inner/gone
pack() { script "$PWD/source" "$1" 'node_modules .venv'; }

printf './%s\0./inner/\0./broken/\0' "$odd" | pack 1000000 | tar -xf - -C home
same "$(cd home && cat "./$odd" inner/a broken/a | xargs)" '1 1 1'
same "$(cd home && echo inner/* inner/*/* oth*)" 'inner/a inner/node_modules inner/node_modules/a oth*'
same "$(git -C home/inner ls-files | xargs)" 'gone node_modules/a'

printf './\0' | pack 1000000 | tar -xf - -C whole
same "$(cat whole/other whole/inner/a | xargs)" '1 1'
same "$(cd whole && echo .git* ./*.log)" '.gitignore ./*.log'

truncate -s 5G source/large
same "$(printf './large\0./missing\0./gone/\0./other\0' | pack 100000 2> notes | tar -tf -)" ./other
same "$(cat notes)" 'no room: 0'
same "$(printf './missing\0' | pack 100000 | wc -c)" 0

printf './other\0' > paths
exits 1 pack 100000 < paths > /dev/full 2> notes
holds "$(cat notes)" tar:
same "$(echo /tmp/.modalbox-archive-*)" '/tmp/.modalbox-archive-*'
