mkdir -p tree/sub
seq 10 > tree/.lines
mkfifo pipe
same "$(script "$PWD/tree/.lines" 3 2 100)" "$(seq 3 4)"
same "$(script "$PWD/tree/.lines" 1 10 3)" "$(seq 2)"
same "$(script "$PWD/tree" 1 10 100)" "$(printf '.lines\nsub/')"
exits 1 script "$PWD/pipe" 1 10 100 2> complaint
holds "$(cat complaint)" "not a regular file"
