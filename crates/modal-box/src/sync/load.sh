# Runs the script at $1, and keeps the text $2 there if need be.
set -e
if [ ! -f "$1" ]; then
    [ -n "$2" ] || exit 3
    mkdir -p "${1%/*}"
    printf %s "$2" | cat > "$1.new"
    mv "$1.new" "$1"
fi
# shellcheck disable=SC1090
. "$1"
