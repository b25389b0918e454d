same "$(script "$PWD/a b/new" sh -c 'echo "$PWD|$1"' sh '$x  y')" "$PWD/a b/new|\$x  y"
exits 7 script "$PWD" sh -c 'exit 7'
: > file
exits 125 script "$PWD/file" true 2> /dev/null
