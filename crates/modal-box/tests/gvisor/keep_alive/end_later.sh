# The name is put together here, or the script would find this case's own shell.
name=modalbox-keep
sh -c "trap ': > ended; exit' USR1; : > up; while :; do sleep 600 & wait; done" "$name-alive" > /dev/null 2>&1 &
eventually [ -e up ]
script 0
eventually [ -e ended ]
