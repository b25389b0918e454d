printf 'one\r\ntwo' > '-a b'
mkfifo pipe
same "$(script "$PWD/-a b" 4)" "$(printf 'one\r')"
exits 1 script "$PWD/pipe" 4 2> complaint
exits 1 script "$PWD/absent" 4 2>> complaint
same "$(cat complaint)" "$(printf 'it is not a regular file\nno such file')"
