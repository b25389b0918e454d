SCRIPT="$SCRIPT"'exec "$@"'
sync() { sh -c "$(source_of sync/sync.sh)" sh /tmp/state/1/script '' sync /tmp/workdir /tmp/latch; }
mkdir -p /tmp/state/1

# A sleep that never ends by itself shows that the sync wakes the command.
stand_in sleep 'exec /bin/sleep 300'
script /tmp/latch 9 echo ran > output 2>&1 &
waiter=$!
until [ -s /tmp/latch.sleep ]; do /bin/sleep 0.05; done
sync < /dev/null > /dev/null
[ ! -e /tmp/latch ] || fail "a sync that got no input opened the latch"
mkdir tree
: > tree/latch
{ echo 'false 0 0 0 0 0 0 0 4 0'; { printf './a\0end\n'; tar -cf - -C tree ./latch; } | gzip; } | sync > /dev/null
[ ! -e /tmp/latch ] || fail "an incomplete archive opened the latch"
same "$(ls /tmp/workdir)$(cat output)" ''
echo unchanged | sync > /dev/null
wait $waiter
same "$(cat output)" ran

# The sync can finish first.
echo unchanged | sync > /dev/null
same "$(echo input | script /tmp/latch 9 cat)" input
same "$(echo /tmp/latch*)" '/tmp/latch*'

stand_in sleep :
exits 125 script /tmp/latch 3 touch ran 2> /dev/null
[ ! -e ran ] || fail "the command ran with no sync"
