exits 3 script /tmp/kept/script '' none
same "$(script /tmp/kept/script 'echo "$3"' first)" first
same "$(script /tmp/kept/script '' second)" second

# One that is cut short is neither run nor kept.
small_disk /tmp/full
exits 1 script /tmp/full/script "$(seq 20000)" third 2> /dev/null
[ ! -e /tmp/full/script ] || fail "it kept part of a script"
