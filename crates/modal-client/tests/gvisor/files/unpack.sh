mkdir tree
echo new > tree/file
chmod 750 tree/file
ln -s file tree/link
touch -d @1000 tree/file
touch -d @2000 built
tar -czf tree.tgz -C tree .
script "$PWD/a b/c" < tree.tgz
same "$(cat 'a b/c/link') $(stat -c %a 'a b/c/file')" "new 750"
[ -n "$(find 'a b/c/file' -newer built)" ] || fail "the file kept its old time"
if head -c 50 tree.tgz | script "$PWD/cut" 2> /dev/null; then fail "it took half an archive"; fi
