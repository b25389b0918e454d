# Writes all that is below the directory $1 to stdout, as a gzipped tar archive.
# With a second argument, it writes nothing unless $1 is itself a directory.
if [ $# -gt 1 ] && { [ ! -d "$1" ] || [ -L "$1" ]; }; then exit 0; fi
# At the level that `tar -z` uses, gzip cannot keep a link of 100 Mbit/s full.
exec 4>&1
# A pipeline has only its last command's status, so tar's takes another way.
status=$({ { tar -cf - -C "$1" .; echo $? >&3; } | gzip -2 >&4; } 3>&1) || exit
exit "$status"
