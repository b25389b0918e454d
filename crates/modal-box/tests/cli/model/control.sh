# Functions for the shell through which the model acts in the sandbox.
PATH=/usr/bin:/bin
mkdir /gate /outside
echo kept | tee /outside/a > /outside/b
mkfifo /gate/reached /gate/open
exec 3<> /gate/open

# Stands in for a tool, and holds up one of its calls until the model opens the gate.
cat > /gate/shim << 'END'
#!/bin/sh
tool=/usr/bin/${0##*/}
read -r gate left when < /gate/state
[ "${left:--1}" -lt 0 ] || echo "$gate $((left - 1)) $when" > /gate/state
[ "$left" = 0 ] || exec "$tool" "$@"
[ "$when" = before ] || { "$tool" "$@"; status=$?; }
echo "$gate" > /gate/reached
until read -r opened < /gate/open && [ "$opened" = "$gate" ]; do :; done
[ "$when" = before ] || exit "$status"
exec "$tool" "$@"
END
chmod +x /gate/shim

set_gate() {
    echo "$1 $3 $4" > /gate/state
    ln -s /gate/shim "/usr/local/bin/$2"
}

discard() {
    if [ -e "$1" ] || [ -L "$1" ]; then rm -rf "$1"; fi
}

# Prints the status of one edit, which can fail while a sync is at work.
edit() {
    (
        set -e
        path=$PWD/$2
        parent=${path%/*}
        if [ ! -d "$parent" ] || [ -L "$parent" ]; then discard "$parent"; mkdir "$parent"; fi
        is_file() { [ -f "$path" ] && [ ! -L "$path" ]; }
        case $1 in
            write) is_file || discard "$path"; printf %s "$3" > "$path"; exec touch -d @0 "$path" ;;
            link) discard "$path"; exec ln -sT "$3" "$path" ;;
            fifo) discard "$path"; exec mkfifo "$path" ;;
            remove) discard "$path" ;;
            mode) ! is_file || exec chmod "$3" "$path" ;;
        esac
    ) 2> /dev/null
    echo $?
}
