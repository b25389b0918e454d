# Runs the program $2, with the arguments that follow, in the directory $1.
# That may not be there: with `--no-sync`, or when it holds no file that is synced.
{ [ -d "$1" ] || mkdir -p "$1"; } && cd "$1" || exit 125
shift
exec "$@"
