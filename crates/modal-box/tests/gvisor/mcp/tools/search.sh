git init --quiet tree
mkdir tree/src tree/out
echo out > tree/.gitignore
printf 'hay\nneedle\n' | tee tree/src/a.rs tree/src/b.txt > tree/out/c.rs
mkfifo pipe
ln -s ../pipe tree/link
same "$(printf '\\.rs$\n' | script paths "$PWD/tree" -E 1000 "$PWD/tree")" "$PWD/tree/src/a.rs"
same "$(printf '\\.txt$\nne+dle\n' | script lines "$PWD/tree" -Ev 1000 "$PWD/tree")" "$PWD/tree/src/a.rs:2:needle"
git -C tree add --force out/c.rs
ln -s src/a.rs tree/twin.rs
same "$(printf '.\nneedle\n' | script lines "$PWD/tree" -E 1000 "$PWD/tree" | cut -d : -f 1 | sort | xargs)" \
    "$PWD/tree/out/c.rs $PWD/tree/src/a.rs $PWD/tree/src/b.txt"
same "$(ls -A /tmp)" work
