# Clones $1 into $2 at the commit $3, on the branch $4 if there is one. Further arguments are Git's.
set -e
url=$1 directory=$2 commit=$3 branch=$4
shift 4
export GIT_TERMINAL_PROMPT=0
# An earlier layer's steps may have left files there, and Git clones only into an empty directory.
mkdir -p "$directory"
empty=$(mktemp -d "$directory/.clone-XXXXXX")
# A server can fail for a moment, or not yet know a new token. The pauses add up to 10 seconds.
pause=0
until git "$@" clone --quiet --no-checkout --separate-git-dir "$directory/.git" -- "$url" "$empty"; do
    pause=$((pause + 1))
    [ "$pause" -le 4 ]
    sleep "$pause"
done
rm -r "$empty"
cd "$directory"
# No branch or tag may lead to it, as with the head of a pull request.
git cat-file -e "$commit^{commit}" 2> /dev/null || git "$@" fetch --quiet origin "$commit"
if [ -n "$branch" ]; then
    git "$@" checkout --quiet --force -B "$branch" "$commit" --
    git branch --quiet --set-upstream-to "refs/remotes/origin/$branch"
else
    git "$@" checkout --quiet --force --detach "$commit" --
fi
