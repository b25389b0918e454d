# Runs `$0 -lc SCRIPT ARGUMENT...`. A profile may reset PATH, so one that was set is put first again.
MODAL_CLIENT_SCRIPT=$2
shift 2
if [ "$PATH" != /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin ]; then
    export MODAL_CLIENT_PATH="$PATH"
    MODAL_CLIENT_SCRIPT='case $PATH: in "$MODAL_CLIENT_PATH":*) ;; *) PATH=$MODAL_CLIENT_PATH:$PATH ;; esac; unset MODAL_CLIENT_PATH;'$MODAL_CLIENT_SCRIPT
fi
command -v "$0" > /dev/null && exec "$0" -lc " $MODAL_CLIENT_SCRIPT" "$@"
exec sh -lc " $MODAL_CLIENT_SCRIPT" "$@"
