# Prints at most $2 bytes from the start of the file $1. A pipe or a device might never end.
[ -f "$1" ] && exec head -c "$2" "$1"
[ -e "$1" ] && echo "it is not a regular file" >&2 || echo "no such file" >&2
exit 1
