# Runs the script on stdin in the directory $2, then ends both streams with a mark made from $1.
# The streams' own end is no sign, since a process in the background can hold them open.
cd "$2" || exit
# shellcheck disable=SC2016
"$(command -v bash || echo sh)" -c 'eval "$(cat)"'
status=$?
printf '%s:end' "$1"
printf '%s:end' "$1" >&2
exit "$status"
