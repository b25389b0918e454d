git config --global user.name test
git config --global user.email test@localhost
git init --quiet --initial-branch main origin
commit() { echo "$1" > origin/file; git -C origin add file; git -C origin commit --quiet -m "$1"; }
commit one
git clone --quiet origin box
echo built > box/product
commit two
script "$PWD/box" main
same "$(cat box/file) $(cat box/product)" "two built"

git -C origin branch -m renamed
script "$PWD/box" HEAD
same "$(git -C box rev-parse --abbrev-ref HEAD '@{upstream}' | xargs)" "renamed origin/renamed"

git -C box checkout --quiet --detach
commit three
script "$PWD/box" "$(git -C box rev-parse HEAD)"
same "$(cat box/file)" two
