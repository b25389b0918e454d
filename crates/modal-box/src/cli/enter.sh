# Runs the rest in the directory $1.
{ [ -d "$1" ] || mkdir -p "$1"; } && cd "$1" || exit 125
shift
exec "$@"
