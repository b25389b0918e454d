text='echo "$3"'
same "$(printf %s "$text" | script /tmp/kept/script ${#text} first)" "$(printf 'script//\nfirst')"
same "$(script /tmp/kept/script ${#text} second < /dev/null)" second

# One that is cut short is neither run nor kept.
printf 'echo' | exits 1 script /tmp/cut/script ${#text} third > /dev/null
[ ! -e /tmp/cut/script ] || fail "it kept part of a script"
