# Searches below $2 and prints at most $4 bytes. $1 is `paths` or `lines`. Stdin has two patterns:
# one for relative paths, which $3 (-E or -Ev) keeps or drops, and one for lines. The search starts
# at $5, the directories that the glob begins with, which need not exist.
mode=$1 root=$2 keep=$3 most=$4
[ -d "$root" ] || [ -f "$root" ] || { echo "no such file or directory" >&2; exit 1; }
if [ -d "$root" ]; then
    root=$5
    [ -d "$root" ] || exit 0
fi
mkdir -p /tmp && scratch=$(mktemp -d /tmp/.modalbox-search-XXXXXX) || exit
trap 'rm -rf "$scratch"' EXIT
{ IFS= read -r names; cat > "$scratch/lines"; }

# A path is a line, in which \001 stands for a line break.
as_lines() { tr '\n\000' '\001\n'; }
as_arguments() { tr '\001\n' '\n\000'; }
# It also drops the scratch files of any search, which one of /tmp would find.
prefixed() {
    PREFIX=$1 awk 'BEGIN { prefix = ENVIRON["PREFIX"] } !index($0, ".modalbox-search-") { print prefix $0 }'
}

# Of the paths on stdin, each ended by a NUL, those that pass the tests "$@" of `find`.
only() {
    # shellcheck disable=SC2016
    TESTS=$* xargs -0 -r sh -c 'exec find "$@" -prune $TESTS -print0' sh
}

# Sets `top` to the directory whose ignore rules apply here, and `git_dir` to its repository.
# Where there is none, an empty repository stands in, so that Git still reads the ignore files.
find_top() {
    top=$PWD directory=$PWD git_dir=$scratch
    while :; do
        if [ -e "$directory/.git" ] && git rev-parse --resolve-git-dir "$directory/.git" > /dev/null 2>&1; then
            top=${directory:-/} git_dir=$directory/.git
            return
        fi
        [ -n "$directory" ] || break
        [ -e "$directory/.gitignore" ] && top=$directory
        directory=${directory%/*}
    done
    mkdir -p "$scratch/objects" "$scratch/refs"
    echo 'ref: refs/heads/main' > "$scratch/HEAD"
}

ask_git() { git -c core.fsmonitor=false --git-dir="$git_dir" --work-tree="$top" "$@"; }
# With no index, Git lists all that is here and is not ignored, and nothing that has been deleted.
ask_git_without_index() (
    export GIT_INDEX_FILE="$scratch/no-index"
    ask_git "$@"
)

# Lists the current directory, with $1 before each path.
list_with_git() {
    found=$(mktemp "$scratch/XXXXXX")
    ask_git_without_index ls-files -z --others --exclude-standard | as_lines > "$found"
    grep -v '/$' "$found" | prefixed "$1"
    # No rule hides a tracked file.
    if [ "$git_dir" != "$scratch" ]; then
        ask_git ls-files -z --cached --ignored --exclude-standard | as_lines | uniq | prefixed ./ |
            as_arguments | only ! -type d 2> /dev/null | as_lines | cut -b 3- | prefixed "$1"
    fi
    # Git stops at a repository within this one, which has rules of its own.
    grep '/$' "$found" | while IFS= read -r inner; do
        (cd -P "./$(printf %s "$inner" | tr '\001' '\n')" && find_top && list_with_git "$1$inner")
    done
}

# Whoever asks for an ignored directory, or for `.git`, wants what is in it. With a slash at the
# end, a rule for all that the directory holds counts too, such as `out/*`.
is_ignored() {
    case $PWD/ in */.git/*) return 0 ;; esac
    [ "$top" != "$PWD" ] && ask_git_without_index -C "$top" check-ignore -q "./${PWD#"${top%/}"/}/"
}

list() {
    if command -v git > /dev/null && find_top && ! is_ignored; then
        list_with_git ''
    else
        find . -name .git -prune -o ! -type d -print0 | as_lines | cut -b 3-
    fi
}

paths() {
    cd -P "$root" && list | grep "$keep" -e "$names" | prefixed "$(printf '%s/' "${root%/}" | as_lines)"
}

# Like Git, it searches regular files only. Where grep can tell which files match without getting
# stuck on a pipe, only those cost a second look.
candidates() {
    if grep -D skip -d skip -Zq '' "$scratch/lines" 2> /dev/null; then
        xargs -0 -r grep -D skip -d skip -lZIE -f "$scratch/lines"
    else
        cat
    fi
}

in_listed_files() {
    as_arguments | candidates | only -type f | xargs -0 -r grep -HInE -f "$scratch/lines"
}

# Many files are searched in two halves at once. The second half's lines wait for their turn.
in_tree() {
    paths > "$scratch/paths"
    half=$(($(wc -l < "$scratch/paths") / 2))
    if [ "$half" -lt 1000 ]; then in_listed_files < "$scratch/paths"; return; fi
    tail -n "+$((half + 1))" "$scratch/paths" | in_listed_files | shorten | head -c "$most" > "$scratch/later" &
    head -n "$half" "$scratch/paths" | in_listed_files
    wait
    cat "$scratch/later"
}

shorten() { cut -b 1-12288; }

lines() {
    if [ -f "$root" ]; then
        # A file that is asked for by name is searched even if it looks binary, as logs often do.
        grep -HanE -f "$scratch/lines" "$root"
    else
        in_tree
    fi | shorten
}

[ "$mode" = lines ] || [ -d "$root" ] || { echo "it is not a directory" >&2; exit 1; }
"$mode" | head -c "$most"
