git() { command git -c user.name=a -c user.email=a@localhost -c protocol.file.allow=always "$@"; }
odd=$(printf -- '-a b\\\nc')
mkdir -p source/src source/cache
(cd source && echo 0 | tee src/a gone built "./$odd" cache/a > cache/CACHEDIR.TAG)
cp -r source home
step() { script "$1" 'node_modules .venv' "$PWD/source"; }

exits 3 step patch 2> /dev/null
printf 'src/a\0gone\0%s\0' "$odd" | step commit
step mark
same "$(step patch)" ''
same "$(git -C source ls-files | wc -l)" 3

mkdir source/node_modules
(cd source && rm gone && echo 1 | tee src/a src/new built "./$odd" cache/b > node_modules/a)
git init --quiet source/inner
truncate -s 33M source/large
step patch > saved 2> notes
same "$(sort notes)" "left out: a repository of its own: inner/
left out: over 32 MiB: large"
cd home || exit
git apply ../saved
same "$(cat src/a src/new built "./$odd" | xargs)" '1 1 0 1'
same "$(echo gone* cache/* node*)" 'gone* cache/CACHEDIR.TAG cache/a node*'

# One submodule is checked out before the mark, and one after it.
cd ..
for name in library outer; do
    git init --quiet $name && echo 0 > $name/a && git -C $name add a && git -C $name commit -qm a
done
for path in early 'late one'; do git -C outer submodule --quiet add ../library "$path"; done
git -C outer commit -qm submodules
rm -rf source
git clone --quiet outer source
git -C source submodule --quiet update --init early
echo 0 > source/early/built
step mark
same "$(step patch)" ''
git -C source submodule --quiet update --init
(cd source && echo 1 | tee a early/a early/new 'late one/a' > early/built)
git -C 'source/late one' commit -qam work
git -C source submodule --quiet add ../library added
step patch > saved 2> notes
same "$(cat notes)" 'left out: a repository of its own: added/'
git -C outer apply ../saved
same "$(cd outer && cat a early/* 'late one/a' | xargs)" '1 1 1 1'

git -C source checkout --quiet -b topic/one
echo 2 > source/a
git -C source commit -qm two a
git -C source checkout --quiet -
step patch > saved 2> notes
holds "$(cat notes)" 'not checked out: .git/modalbox-branches/heads/topic/one.patch'
holds "$(cat source/.git/modalbox-branches/heads/topic/one.patch)" +2

rm -rf source/.git
exits 4 step patch 2> /dev/null
