# Prints $3 lines of the file or directory listing $1 from line $2 on, and at most $4 bytes.
window() {
    if [ "$2" = 1 ]; then
        head -n "$3" | head -c "$4"
    else
        tail -n "+$2" | head -n "$3" | head -c "$4"
    fi
}
if [ -d "$1" ]; then
    # shellcheck disable=SC2012
    ls -A1p "$1/" | window "$@"
elif [ -f "$1" ]; then
    window "$@" < "$1"
else
    # A pipe or a device might never end.
    [ -e "$1" ] && echo "it is not a regular file" >&2 || echo "no such file or directory" >&2
    exit 1
fi
