# Prints archives of the paths on stdin, one after another. The arguments are the source's directory,
# the most bytes to pack, and the names of the directories that tools fill. A line `no room: N` on stderr
# names a path that was too large, by its position from 0.
set -eu
cd "$1"
room=$2 generated=$3
# These are for GNU's `tar`, which would read a backslash as an escape.
export LC_ALL=C TAR_OPTIONS='--no-unquote --warning=none'
mkdir -p /tmp
scratch=$(mktemp -d /tmp/.modalbox-archive-XXXXXX)
trap 'rm -rf "$scratch"' EXIT

# A path is a line, in which \001 stands for a line break.
as_lines() { tr '\n\000' '\001\n'; }
as_arguments() { tr '\001\n' '\n\000'; }

# What the repository $2 tracks or does not ignore in the directory $1, but for new generated files.
files_by() (
    cd "$1" || exit
    export GIT_DIR="$2" GIT_WORK_TREE=.
    set --
    for name in $generated; do set -- "$@" "--exclude=$name/"; done
    git ls-files -z --cached --others --exclude-standard "$@"
)

# The files of the directory $1 when no repository can say which are tracked.
loose_files() {
    { git init --quiet --bare "$scratch/empty" && files_by "$1" "$scratch/empty"; } 2> /dev/null ||
        (cd "$1" && find . -mindepth 1 -maxdepth 1 ! -name .git -print0)
}

# Lists the directory $1, whose line is $2. The source's own .git must not be unpacked over the user's.
list_directory() {
    [ "$1" = ./ ] || printf '%s.git\n' "$2"
    if [ "$1" = ./ ] || ! files_by "$1" .git > "$scratch/found" 2> /dev/null; then
        loose_files "$1" > "$scratch/found"
    fi
    as_lines < "$scratch/found" | within=$2 awk '!seen[$0]++ { print ENVIRON["within"] $0 }'
}

# A tracked file may have been deleted, and any other may have gone meanwhile.
present() {
    xargs -0 -r sh -c 'for path do [ ! -e "$path" ] && [ ! -L "$path" ] || printf "%s\0" "$path"; done' sh
}

# An entry's headers and padding take up to 2 KiB.
size() {
    xargs -0 -r sh -c 'exec find "$@" -exec stat -c "%s %F" {} +' sh 2> /dev/null |
        awk '{ sum += 2048 + ($2 == "regular" ? $1 : 0) } END { printf "%.0f\n", sum }'
}

position=0
as_lines | while IFS= read -r line; do
    case $line in
        */)
            directory=$(printf '%s' "$line" | tr '\001' '\n')
            [ ! -d "$directory" ] || list_directory "$directory" "$line"
            ;;
        *) printf '%s\n' "$line" ;;
    esac > "$scratch/lines"
    as_arguments < "$scratch/lines" | present > "$scratch/$position"
    echo "$(size < "$scratch/$position") $position"
    position=$((position + 1))
done > "$scratch/sizes"

# One large path must not cost all the rest.
sort -n "$scratch/sizes" | while read -r bytes position; do
    room=$((room - bytes))
    if [ $room -ge 0 ]; then cat "$scratch/$position"; else echo "no room: $position" >&2; fi
done > "$scratch/chosen"

# A file that grows meanwhile fails GNU's `tar` without a word, but leaves the archive whole.
xargs -0 -r tar -cf - < "$scratch/chosen" 2> "$scratch/complaints" ||
    { [ $? = 123 ] && [ ! -s "$scratch/complaints" ]; } ||
    { cat "$scratch/complaints" >&2; exit 1; }
