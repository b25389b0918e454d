ID=one /usr/bin/python3 -c '
import os, pty
pid, master = pty.fork()
if pid == 0:
    os.execvp("sh", ["sh", "-c", ": > ready; until [ -e resized ]; do sleep 0.05; done; stty size > size"])
os.waitpid(pid, 0)' &
eventually [ -e ready ]
script ID=one 50 132
: > resized
wait
same "$(cat size)" "50 132"

ID=two sleep 600 > /dev/null 2>&1 &
exits 1 script ID=two 50 132 2> complaint
holds "$(cat complaint)" "no terminal"
