# Waits up to $2 seconds for the file $1.
await() {
    while [ ! -e "$1" ] && [ "$2" -gt 0 ]; do
        sleep 1 &
        echo $! > "$1.sleep"
        [ ! -e "$1" ] || kill -KILL $!
        wait
        set -- "$1" $(($2 - 1))
    done
    [ -e "$1" ] && { rm -f "$1" "$1.sleep" || :; }
}
await "$1" "$2" 2> /dev/null || { echo "$0: the sync did not finish" >&2; exit 125; }
shift 2
