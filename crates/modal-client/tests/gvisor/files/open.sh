: > file
mkfifo pipe
for path in file . pipe; do script "$path"; done
if script absent 2> /dev/null; then fail "it opened what is not there"; fi
