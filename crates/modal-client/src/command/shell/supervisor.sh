# Keeps a shell, which the arguments from $2 on start, and runs the client's commands in it. It ends
# once stdin has ended, or has been silent for five times $1 seconds. The client's lines are:
#   script WORD     the next command, quoted
#   run TOKEN MARK  runs it, with MARK as its id
#   stop            kills it
#   seen            all of its output has arrived
#   alive           nothing
# On stdout and on stderr, a command's output lies between two frames: the byte 036, TOKEN, a letter
# and a status of three digits. The letter is b at the beginning. At the end it is d if the command
# is done, x if it took the shell with it, and s if it was stopped. A command that was
# stopped before it began has only that last frame.
# shellcheck disable=SC2317 # Some functions are called only by name.

tick=$1
shift
killer=$MODAL_CLIENT_KILLER fifo=/tmp/.$MODAL_CLIENT_COMMAND_ID
unset MODAL_CLIENT_KILLER MODAL_CLIENT_SUPERVISOR

# shell.sh reaches these pipes through /proc, so that no command can close or delete them:
# 3 has the events, 4 the shell's orders, 5 the standby's, 6 and 7 the command's stdout and stderr.
mkfifo -m 600 "$fifo.3" "$fifo.4" "$fifo.5" || exit
exec 3<> "$fifo.3" 4<> "$fifo.4" 5<> "$fifo.5"
rm "$fifo.3" "$fifo.4" "$fifo.5"

# Replaces this process with one that holds no pipe open.
become() { exec "$@" 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; }

are_alive() {
    for pid; do
        read -r _ _ state _ < "/proc/$pid/stat" && [ "$state" != Z ] || return
    done 2> /dev/null
}

open_pipes() {
    mkfifo -m 600 "$fifo.6" "$fifo.7" || exit
    exec 6<> "$fifo.6" 7<> "$fifo.7"
    rm "$fifo.6" "$fifo.7"
    become cat < /proc/self/fd/6 &
    relays=$!
    become cat < /proc/self/fd/7 >&2 &
    relays="$relays $!"
}

# The pipes of the last command are 8 and 9. A job may go on writing to them, into the void.
# The arguments are run as soon as nothing more can come from them.
# shellcheck disable=SC2086 # It is a list.
retire_pipes() {
    [ -n "$old_relays" ] || { "$@"; return; }
    { kill -s KILL $old_relays; wait $old_relays; } 2> /dev/null
    "$@"
    become cat < /proc/self/fd/8 > /dev/null 2>&1 &
    elders="$elders /proc/$!"
    become cat < /proc/self/fd/9 > /dev/null 2>&1 &
    elders="$elders /proc/$!"
    exec 8>&- 9>&-
    old_relays=
}

frame() {
    printf '\036%s%s%03d' "$token" "$1" "$2" >&6
    printf '\036%s%s%03d' "$token" "$1" "$2" >&7
}

start() {
    frame b 0
    phase=running is_ready=
    echo "run $mark $status" >&4
    # The client has seen its frames, so it has ended. The shell would remember it for ever.
    [ -z "$framer" ] || wait "$framer"
}

finish() {
    phase=idle status=$2 was_seen=
    # The pipes may be full, and this process must never wait for the client.
    frame "$@" &
    framer=$!
}

set_pipes_aside() {
    exec 8>&6 9>&7
    old_relays=$relays
}

has_new_process() {
    [ -n "$elders" ] || return
    for process in /proc/[0-9]*; do
        case " /proc/$framer /proc/$standby $elders " in *" $process "*) ;; *) return 0 ;; esac
    done
    return 1
}

# gVisor does not list a process's children, so this notes every process.
note_elders() {
    set -- /proc/[0-9]*
    elders=$*
}

# A job that the last command left must not write into the next one's output, so it keeps its pipes.
# New ones take six programs, which is too much to spend on every command.
prepare() {
    shell=$1 is_ready=yes
    if [ -z "$old_relays" ] && has_new_process; then
        set_pipes_aside
        open_pipes
    fi
    note_elders
}

# Kills the shell and what the command started, but not the jobs of earlier commands.
stop() {
    phase=stopped
    (
        spared=
        for elder in $elders; do [ "$elder" = "/proc/$shell" ] || spared="$spared ${elder##*/}"; done
        export MODAL_CLIENT_KILL_ALSO="$shell" MODAL_CLIENT_KILL_NOT="$spared"
        become sh -c "$killer" sh all "MODAL_CLIENT_COMMAND_ID=$mark"
    ) > /dev/null
}

# A shell that was killed may have left part of its orders, which the next would take for its own.
discard_orders() {
    # The pipe may be full.
    printf '\n%s\n' "$token" >&4 &
    while IFS= read -r order <&4 && [ "$order" != "$token" ]; do :; done
    wait $!
}

promote_standby() {
    are_alive "${standby:-none}" || { echo "the shell exited with code $1" >&2; exit 1; }
    # Each standby that was just killed may still swallow one byte, and so spoil one copy.
    printf '\n%s\n' "$standby" "$standby" "$standby" "$standby" >&5
    shell=$standby standby='' is_ready=''
}

# shellcheck disable=SC2086 # They are lists.
clean_up() {
    [ "$phase" != running ] || stop
    retire_pipes
    set_pipes_aside
    retire_pipes
    kill -s KILL $shell $standby $helpers 2> /dev/null
}

listen() {
    while IFS= read -r line; do
        case $line in
            script\ *) printf '%s\n' "$line" >&4 ;;
            *) echo "client $line" >&3 ;;
        esac
    done
    echo "client gone" >&3
}

keep_time() {
    exec > /proc/self/fd/3 2> /dev/null 3>&- 4>&- 5>&- 9>&-
    while echo tick; do sleep "$tick" > /dev/null; done
}

obey() {
    silent=0
    case $1:$phase in
        run:idle) phase=waiting token=$2 mark=$3 ;;
        stop:running) stop ;;
        stop:waiting) retire_pipes; finish s 137 ;;
        seen:idle) was_seen=yes ;;
        gone:*) exit 0 ;;
    esac
}

# shellcheck disable=SC2086 # They are lists.
check_health() {
    silent=$((silent + 1))
    [ "$silent" -le 4 ] || { echo "it did not hear from its client" >&2; exit 1; }
    # The report of the shell's exit may be just behind this tick, so it takes two.
    if are_alive $relays $old_relays $shell; then missed=0; else missed=$((missed + 1)); fi
    [ "$missed" -lt 2 ] || { echo "one of its processes was killed" >&2; exit 1; }
}

supervise() {
    trap '' HUP TERM
    phase=idle status=0 silent=0 missed=0 shell='' standby='' is_ready='' old_relays=''
    framer='' was_seen='' elders=''
    listen <&9 > /dev/null 2>&1 &
    helpers=$!
    keep_time &
    helpers="$helpers $!"
    trap clean_up EXIT
    open_pipes
    while read -r event value first second <&3; do
        case $event:$phase in
            client:*) obey "$value" "$first" "$second" ;;
            tick:*) check_health ;;
            # The command ended just as it was stopped.
            standby:stopped) kill -s KILL "$value" 2> /dev/null ;;
            standby:*) [ -z "$standby" ] || kill -s KILL "$standby" 2> /dev/null; standby=$value ;;
            ready:idle | ready:waiting) prepare "$value" ;;
            done:running) finish d "$value" ;;
            exited:running) finish x "$value"; promote_standby "$value" ;;
            exited:stopped) discard_orders; finish s "$value"; promote_standby "$value" ;;
            exited:*) promote_standby "$value" ;;
        esac
        case $phase:$is_ready:$was_seen in
            waiting:yes:*) retire_pipes start ;;
            idle:yes:yes) retire_pipes ;;
        esac
    done
}

# The shell is not the one to go to the background, where it and its commands would ignore SIGINT.
exec 9<&0
supervise &
supervisor=$!
trap : HUP INT QUIT TERM
# The shell keeps its traps in this file, for the standby.
exec 6> "$fifo.traps"
rm "$fifo.traps"
# This process would tell of a shell that is killed, in the middle of a command's stderr.
exec 8>&2 2> /dev/null
(
    export MODAL_CLIENT_SUPERVISOR_PID="$supervisor" MODAL_CLIENT_TRAPS="/proc/$$/fd/6"
    become "$@" 2>&8
) < /dev/null > /dev/null
echo "exited $?" >&3
# A signal cuts a wait short.
while are_alive "$supervisor"; do wait "$supervisor"; done
exit 0
