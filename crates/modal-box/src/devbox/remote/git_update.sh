# Moves the checkout in $1 to where the branch or tag $2 now is. One of a commit stays.
# If $2 is HEAD, it follows the server to a new default branch.
set -e
cd "$1"
export GIT_TERMINAL_PROMPT=0
tracking() { printf '%s' "refs/remotes/origin/${1#refs/heads/}"; }

if branch=$(git symbolic-ref --quiet HEAD); then
    theirs=$branch
    # Unless a build step has chosen another branch than the default.
    if [ "$2" = HEAD ] && [ "$(git symbolic-ref --quiet refs/remotes/origin/HEAD)" = "$(tracking "$branch")" ]; then
        listing=$(git ls-remote --symref origin HEAD)
        unchanged=$(printf 'ref: %s\tHEAD\n%s\tHEAD' "$branch" "$(git rev-parse HEAD)")
        [ "$listing" != "$unchanged" ] || exit 0
        default=$(printf '%s\n' "$listing" | awk '$1 == "ref:" && $3 == "HEAD" { print $2 }')
        theirs=${default:-$branch}
    fi
    ours=$(tracking "$theirs")
elif git show-ref --quiet --verify "refs/tags/$2"; then
    theirs=refs/tags/$2 ours=refs/tags/$2
else
    exit 0
fi
git fetch --quiet origin "+$theirs:$ours"
if [ -n "$branch" ] && [ "$theirs" != "$branch" ]; then
    git branch -M "${theirs#refs/heads/}"
    git branch --quiet --set-upstream-to "$ours"
    git symbolic-ref refs/remotes/origin/HEAD "$ours"
fi
[ "$(git rev-parse HEAD)" != "$(git rev-parse "$ours^{commit}")" ] || exit 0
# An image need not keep the times and inodes that the index remembers.
git update-index -q --refresh || true
# What the build changed is kept, unless the new commits change it too.
git reset --quiet --keep "$ours" 2> /dev/null || git reset --quiet --hard "$ours"
