odd=$(printf -- '-a b\\n\nc')
mkdir -p source/.git source/inner/.git/refs source/inner/node_modules home whole
(cd source && echo 1 | tee "./$odd" other inner/a inner/.git/HEAD > inner/node_modules/a)
pack() { script "$PWD/source" "$1" 'node_modules .venv'; }

printf './%s\0./inner/\0' "$odd" | pack 100000 | tar -xf - -C home
same "$(cd home && cat "./$odd" inner/a inner/.git/HEAD | xargs)" '1 1 1'
same "$(cd home && echo inner/.git/* oth*)" 'inner/.git/HEAD inner/.git/refs oth*'
case $(tar --version) in *GNU*) same "$(cd home && echo inner/*)" inner/a ;; esac
same "$(printf './inner/node_modules/a\0' | pack 100000 | tar -xOf -)" 1

printf './\0' | pack 100000 | tar -xf - -C whole
same "$(cat whole/other whole/inner/.git/HEAD | xargs)" '1 1'
same "$(echo whole/.gi*)" 'whole/.gi*'

printf './other\0' > paths
exits 4 pack 1000 < paths > refused
same "$(wc -c < refused)" 0

same "$(printf './missing\0' | pack 100000 | wc -c)" 0
same "$(printf './missing\0./other\0' | pack 100000 | tar -tf -)" ./other

exits 1 pack 100000 < paths > /dev/full 2> notes
holds "$(cat notes)" tar:
same "$(echo /tmp/.modalbox-archive-*)" '/tmp/.modalbox-archive-*'
