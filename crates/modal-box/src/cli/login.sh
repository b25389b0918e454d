# Runs the script $2 in the login shell $1, or in `sh` if there is no such shell.
# Debian's /etc/profile resets PATH, so the image's is then put back in front. Unlike the SDK's
# `script`, this leaves a profile that only adds to PATH in charge, as a user's own shell does.
export MODALBOX_PATH="$PATH"
# shellcheck disable=SC2016
restore='case ":$PATH:" in *":$MODALBOX_PATH:"*) ;; *) PATH=$MODALBOX_PATH:$PATH ;; esac; unset MODALBOX_PATH'
command -v "$1" > /dev/null && exec "$1" -lc "$restore; $2"
exec sh -lc "$restore; $2"
