export MODAL_SANDBOX_ID=sb-1
stand_in docker '[ -e up ] || { : > asked; exit 1; }'
script "$PWD/notes-" &
eventually [ -e asked ]
: > up
wait $!

rm up
mkdir notes-sb-1
: > notes-sb-1/exited
exits 1 script "$PWD/notes-"
