export MODAL_SANDBOX_ID=sb-1
stand_in dockerd ': > up; until [ -e stop ]; do sleep 0.05; done; exit 3'
stand_in docker 'case $1 in
    info) [ -e up ] ;;
    events) echo "start 1700000001000000000 a1 web"; until [ -e notes-sb-1/exited ]; do sleep 0.05; done ;;
    logs) echo "hello from $5" ;;
esac'
exits 1 script "$PWD/log/dockerd" "$PWD/notes-" > stdout 2> stderr &
eventually grep -qsxF '[web] hello from a1' stdout
: > stop
wait $!
same "$(cat stderr)" "dockerd exited with code 3"
