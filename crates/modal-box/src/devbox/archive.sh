# Prints an archive of the paths on stdin. The arguments are the source's directory, the most bytes that
# the archive may have, and the names of the directories that tools fill. Exit status 4 means too large.
set -eu
cd "$1"
limit=$2 excludes=
for name in $3; do excludes="$excludes --exclude=$name"; done
# Only GNU's `tar` reads these. --no-recursion lets a path on stdin lie below an excluded name.
export TAR_OPTIONS="--no-unquote --warning=none --exclude-caches-all --no-recursion$excludes --recursion"

mkdir -p /tmp
scratch=$(mktemp -d /tmp/.modalbox-archive-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
# The source's own .git must not be unpacked over the user's. A path may have gone meanwhile.
xargs -0 sh -c 'for path do
    if [ "$path" = ./ ]; then find . -mindepth 1 -maxdepth 1 ! -name .git -print0 || exit
    elif [ -e "$path" ] || [ -L "$path" ]; then printf "%s\0" "$path"; fi
done' sh > "$scratch/paths"
# With -x there is only ever one archive.
pack() { xargs -0 -r -x -n 10000 tar -cf - < "$scratch/paths" 2> "$scratch/complaints"; }

# A dry run refuses before anything crosses the network.
[ "$(pack | head -c $((limit + 1)) | wc -c)" -le "$limit" ] || exit 4
# A file that grows meanwhile fails GNU's `tar` without a word, but leaves the archive whole.
pack || { [ $? = 123 ] && [ ! -s "$scratch/complaints" ]; } || { cat "$scratch/complaints" >&2; exit 1; }
