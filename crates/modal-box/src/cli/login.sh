# Runs $2 in the login shell $1.
export MODALBOX_PATH="$PATH"
# shellcheck disable=SC2016
restore='case ":$PATH:" in *":$MODALBOX_PATH:"*) ;; *) PATH=$MODALBOX_PATH:$PATH ;; esac; unset MODALBOX_PATH'
command -v "$1" > /dev/null && exec "$1" -lc "$restore; $2"
exec sh -lc "$restore; $2"
