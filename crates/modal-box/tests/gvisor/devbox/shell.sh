mkdir 'a b'
echo 'pwd; echo oops >&2; sleep 600 & exit 3' | exits 3 script nonce "$PWD/a b" > out 2> errors
same "$(cat out)" "$(printf '%s\nnonce:end' "$PWD/a b")"
same "$(cat errors)" "$(printf 'oops\nnonce:end')"
same "$(echo 'echo ran' | script nonce /absent 2> /dev/null)" ""
