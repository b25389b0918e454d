# Ends the sandbox after $1 seconds. The pattern is spelt so that it does not find itself.
sleep "$1"
grep -ls 'modalbox-keep-aliv[e]' /proc/[0-9]*/cmdline | while IFS=/ read -r _ _ pid _; do
    kill -s USR1 "$pid"
done
