# Opens $1, so that a watch on it has something to report. A FIFO would block.
[ -p "$1" ] || : < "$1"
