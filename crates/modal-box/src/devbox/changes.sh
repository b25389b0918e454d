# Tells what has changed in a box's source, through Git. The arguments are the step, the names of the
# directories that tools fill, and the source's directory. Exit status 3 means that it has never had a
# baseline, and 4 that it has lost it. A line `left out: WHY: PATH` on stderr names a change that the patch
# lacks.
# shellcheck disable=SC2030,SC2031 # A submodule's variables are meant to last only for its turn.
set -eu
export LC_ALL=C
step=$1 generated=$2
# This file outlasts the source's .git.
was_marked=/tmp/.modalbox-marked$3/.git

no_baseline() {
    echo "$1" >&2
    if [ -e "$was_marked" ]; then exit 4; else exit 3; fi
}

command -v git > /dev/null || no_baseline "the image has no Git; add it, as with \`apt = [\"git\"]\`"
cd "$3"
# Git must not settle on a repository further up.
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD"
baseline=refs/modalbox/baseline
built=$GIT_DIR/modalbox-built
# The commit that a patch starts from, and the path of the submodule that is being looked at.
export start="$baseline" within=

# A path is a line, in which \001 stands for a line break.
as_lines() { tr '\n\000' '\001\n'; }
as_arguments() { tr '\001\n' '\n\000'; }
update_index() { git -c core.looseCompression=0 -c core.safecrlf=false update-index "$@" -z --stdin; }

# The files that Git neither tracks nor ignores, and that no tool has marked as its own.
untracked() {
    set --
    for name in $generated; do set -- "$@" "--exclude=$name/"; done
    git ls-files -z --others --exclude-standard "$@" > "$scratch/others"
    as_lines < "$scratch/others" | awk '
        { paths[NR] = $0 }
        sub(/\/CACHEDIR\.TAG$/, "") { tagged[$0] }
        END {
            for (n = 1; n <= NR; n++) {
                parent = paths[n]
                while (sub(/\/[^\/]*$/, "", parent) && !(parent in tagged)) continue
                if (!(parent in tagged)) print paths[n]
            }
        }'
}

# Runs the function $1 in each submodule that is checked out, with `start` as its recorded commit.
in_submodules() {
    git ls-tree -r -z "$start" | as_lines | sed -n 's/^160000 commit //p' | while read -r start path; do
        [ ! -e "$path/.git" ] || (
            cd "./$path"
            GIT_WORK_TREE=$PWD GIT_DIR=$(GIT_DIR=.git git rev-parse --absolute-git-dir)
            built=$GIT_DIR/modalbox-built within=$within$path/
            "$1"
        ) < /dev/null
    done
}

# Commits the files that stdin names.
commit() {
    if [ -e .git ]; then git add --update; else (unset GIT_DIR GIT_WORK_TREE && git -c init.defaultBranch=main init --quiet); fi
    update_index --add --replace
    tree=$(git write-tree)
    parent=$(git rev-parse --quiet --verify HEAD) || :
    export GIT_AUTHOR_NAME=modalbox GIT_AUTHOR_EMAIL=modalbox@localhost
    export GIT_COMMITTER_NAME=modalbox GIT_COMMITTER_EMAIL=modalbox@localhost
    commit=$(git commit-tree ${parent:+-p "$parent"} -m 'The source as the box received it' "$tree")
    git update-ref HEAD "$commit"
}

# Notes where the work starts. What is untracked by now came from the build or from a start hook.
mark() {
    git rev-parse --quiet --verify HEAD > /dev/null 2>&1 || no_baseline "it is no Git repository"
    git update-ref "$baseline" HEAD
    untracked > "$built"
    git for-each-ref --format='^%(objectname)' > "$GIT_DIR/modalbox-tips"
    mkdir -p "${was_marked%/*}"
    : > "$was_marked"
    start=$baseline
    in_submodules mark
}

is_marked() { [ -f "$built" ] && git rev-parse --quiet --verify "$baseline" > /dev/null; }

# Writes a patch for each branch, and for the latest stash, with new commits that HEAD lacks.
other_branches() {
    : >> "$GIT_DIR/modalbox-tips"
    git for-each-ref --format='%(refname)' refs/heads refs/stash | while read -r ref; do
        own=$(git rev-list -1 --ignore-missing --stdin "$ref" --not HEAD --remotes < "$GIT_DIR/modalbox-tips")
        [ -n "$own" ] || continue
        file=.git/modalbox-branches/${ref#refs/}.patch
        mkdir -p "${file%/*}"
        git diff-tree -r --patch --binary --no-renames --ignore-submodules "$baseline" "$ref" > "$file"
        echo "left out: work that is not checked out: $file" >&2
    done
}

# Prints all that differs from the baseline, committed or not. The repository's index stays as it is.
patch() {
    if is_marked; then
        start=$baseline
    elif [ -z "$within" ]; then
        no_baseline "its .git has no baseline from the start of the box"
    elif git cat-file -e "$start" 2> /dev/null; then
        # A submodule that was checked out after the start.
        built=/dev/null
    else
        printf 'left out: a submodule that lacks its recorded commit: %s\n' "$within" >&2
        return
    fi
    rm -f "$scratch/index"
    [ ! -f "$GIT_DIR/index" ] || cp -p "$GIT_DIR/index" "$scratch/index"
    export GIT_INDEX_FILE="$scratch/index"
    git update-index -q --unmerged --refresh > /dev/null || :
    git diff-files -z --name-only --diff-filter=D > "$scratch/deleted"
    update_index --force-remove < "$scratch/deleted"
    git diff-files -z --name-only --ignore-submodules > "$scratch/modified"
    { as_lines < "$scratch/modified"; untracked; } > "$scratch/paths"
    # One large file must not cost all the rest. The unit is 512 bytes.
    sed 's|^|./|' "$scratch/paths" | as_arguments |
        xargs -0 -r sh -c 'exec find "$@" -prune -type f -size +65536 -print0' sh 2> /dev/null |
        as_lines | cut -b 3- > "$scratch/large"
    awk '
        FILENAME == ARGV[1] { built[$0]; next }
        FILENAME == ARGV[2] { large[$0]; next }
        $0 in built { next }
        $0 in large { print "left out: over 32 MiB: " ENVIRON["within"] $0 | "cat >&2"; next }
        /\/$/ { print "left out: a repository of its own: " ENVIRON["within"] $0 | "cat >&2"; next }
        { print }
    ' "$built" "$scratch/large" "$scratch/paths" | as_arguments | update_index --add --remove --replace
    sed '/\/$/d' "$built" | as_arguments | update_index --force-remove
    git diff-index -z --cached --no-renames --ignore-submodules=none --diff-filter=AT "$start" | as_lines | awk '
        NR % 2 { is_repository = $2 == 160000; next }
        is_repository { print "left out: a repository of its own: " ENVIRON["within"] $0 "/" }' >&2
    git diff-index --cached --patch --binary --no-renames --ignore-submodules \
        --src-prefix="a/$within" --dst-prefix="b/$within" "$start"
    [ -n "$within" ] || other_branches
    in_submodules patch
}

mkdir -p /tmp
scratch=$(mktemp -d /tmp/.modalbox-changes-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
"$step"
