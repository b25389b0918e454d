# Gives the file $1 the $2 bytes on stdin, and keeps its mode, owner and links.
# If $3 is given and is not the file's SHA-256, it changes nothing and exits with 75.
set -e
file=$1 size=$2 expected=$3
fail() { echo "$1" >&2; exit 1; }
directory=${file%/*}/
[ -n "$expected" ] || mkdir -p "$directory"
if [ -w /tmp ]; then scratch=/tmp/; else scratch=$directory; fi

# The input is gathered in a file with no name, so that a broken transfer leaves nothing.
draft=$scratch.$MODAL_CLIENT_COMMAND_ID
(umask 077; : > "$draft")
# shellcheck disable=SC2094 # Each descriptor is read once, after the write.
exec 3> "$draft" 4< "$draft" 5< "$draft" 6< "$draft"
rm "$draft"
cat >&3
[ "$(wc -c <&4)" -eq "$size" ] || fail "the contents did not arrive whole"

# Takes the lock $1, which is a link that names its holder, so that a dead one is known.
take() {
    misses=0
    until why=$(ln -sn "$$" "$1" 2>&1); do
        if ! holder=$(readlink "$1"); then
            misses=$((misses + 1))
            [ "$misses" -lt 100 ] || fail "$why"
        elif [ ! -d "/proc/$holder" ]; then
            # Removers take turns too, or a slow one would remove the next holder's link.
            set -- "$1" "$holder"
            take "$1+"
            [ "$(readlink "$1")" != "$2" ] || rm -f "$1"
            rm -f "$1+"
        else
            misses=0
            sleep 0.02
        fi
    done
}

# Writers take turns.
lock=$scratch.modal-client-write-lock
take "$lock"
trap 'rm -f "$lock"' EXIT

[ ! -d "$file" ] || fail "it is a directory"
[ -f "$file" ] || [ ! -e "$file" ] || fail "it is not a regular file"
if [ -n "$expected" ]; then
    [ -f "$file" ] && [ "$(sha256sum < "$file")" = "$expected  -" ] || exit 75
fi

if [ ! -e "$file" ]; then
    cat <&6 > "$file" && exit
    [ ! -e "$file" ] || rm -f "$(readlink -f "$file")"
    exit 1
fi

# Python trusts its bytecode while the source keeps its size and the second of its last change.
case $file in *.py) old_time=$(date -r "$file" +%s) ;; *) old_time= ;; esac

# It grows first, so that a full disk leaves the old contents whole.
true >> "$file"
old_size=$(wc -c < "$file")
if [ ! -s "$file" ]; then
    # A setting under /proc looks empty too, and must be written in one piece.
    cat <&6 > "$file" || { true > "$file"; exit 1; }
elif tail -c "+$((old_size + 1))" <&5 >> "$file"; then
    cat <&6 1<> "$file"
    [ "$size" -ge "$old_size" ] || truncate -s "$size" "$file"
else
    truncate -s "$old_size" "$file"
    exit 1
fi

if [ -n "$old_time" ] && [ "$(date -r "$file" +%s)" -le "$old_time" ]; then
    touch -d "@$((old_time + 1))" "$file"
fi
