mkdir -p 'a b/sub' back
echo text > 'a b/sub/.file'
chmod 750 'a b/sub/.file'
ln -s sub/.file 'a b/link'
script "$PWD/a b" | tar -xzpf - -C back
same "$(cat back/link) $(readlink back/link) $(stat -c %a back/sub/.file)" "text sub/.file 750"
if script /absent > /dev/null 2>&1; then fail "it packed what is not there"; fi

ln -s 'a b' link
for path in link 'a b/sub/.file' absent; do same "$(script "$PWD/$path" if-directory)" ''; done
holds "$(script "$PWD/link/" if-directory | tar -tzf -)" sub/.file
