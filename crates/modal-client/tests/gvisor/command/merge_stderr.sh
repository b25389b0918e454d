same "$(script sh -c 'echo a; echo b >&2; echo c' 2> /dev/null | tr '\n' ' ')" "a b c "
exits 3 script sh -c 'exit 3'
