git init --quiet --initial-branch main origin
for text in one two; do
    echo $text > origin/file
    git -C origin add file
    git -C origin -c user.name=test -c user.email=test@localhost commit --quiet -m $text
done
mkdir branch
echo kept > branch/earlier
script "$PWD/origin" "$PWD/branch" "$(git -C origin rev-parse HEAD)" main
same "$(cat branch/file) $(cat branch/earlier)" "two kept"
same "$(git -C branch rev-parse --abbrev-ref '@{upstream}')" origin/main
script "$PWD/origin" "$PWD/detached" "$(git -C origin rev-parse HEAD~)" ''
same "$(cat detached/file)" one
