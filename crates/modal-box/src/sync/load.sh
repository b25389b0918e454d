# Runs the script at $1, which has $2 bytes. It is larger than most edits, so the sandbox keeps it.
set -e
if [ ! -f "$1" ]; then
    echo script//
    mkdir -p "${1%/*}"
    why=$(dd bs="$2" count=1 iflag=fullblock of="$1.new" 2>&1) || { echo "$why" >&2; exit 1; }
    [ "$(wc -c < "$1.new")" -eq "$2" ]
    mv "$1.new" "$1"
fi
# shellcheck disable=SC1090
. "$1"
