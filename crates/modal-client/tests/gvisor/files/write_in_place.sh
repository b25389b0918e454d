export MODAL_CLIENT_COMMAND_ID=ex-1
write() { printf %s "$2" | script "$PWD/$1" "${#2}" "${3-}"; }
digest() { printf %s "$1" | sha256sum | cut -d ' ' -f 1; }

write new/file 'long and old'
chmod 750 new/file
ln -s new/file link
ln new/file twin
write link short
same "$(cat twin) $(stat -c %a new/file) $(readlink link)" "short 750 new/file"

exits 75 write link other "$(digest stale)"
write link 'longer again' "$(digest short)"
printf half | exits 1 script "$PWD/link" 9 '' 2> /dev/null
same "$(cat twin)" "longer again"

# The lock of a writer that has died is taken over.
ln -s 999999 /tmp/.modal-client-write-lock
write a.py 1
before=$(stat -c %Y a.py)
write a.py 2
[ "$(stat -c %Y a.py)" -gt "$before" ] || fail "Python would keep its bytecode"

# Of several writers that find it, one at a time gets in. So does one whose remover has died.
for round in 1 2 3 4 5 6 7 8; do
    write turn "$round"
    old=$(digest "$round")
    ln -s 999999 /tmp/.modal-client-write-lock
    ln -s 999998 /tmp/.modal-client-write-lock+
    for writer in a b c d e f; do
        (MODAL_CLIENT_COMMAND_ID=ex-$writer; write turn $writer "$old" && echo "$round" >> winners) &
    done
    wait
done
same "$(xargs < winners)" '1 2 3 4 5 6 7 8'

small_disk full
echo old > full/old
: > full/empty
for name in old empty new; do
    head -c 1000000 /dev/zero | exits 1 script "$PWD/full/$name" 1000000 '' 2> complaint
    holds "$(cat complaint)" "No space left"
done
same "$(cat full/*) $(echo full/*)" "old full/empty full/old"
same "$(ls -A /tmp)" work
