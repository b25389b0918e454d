mkdir state tree
sync_with() { script_as "$PWD/state/script" sync "$PWD/box"; }
echo one > tree/a
echo two > tree/b
same "$({ echo 0 0 0 8 false; { printf './a\0./b\0'; tar -cf - -C tree a b; } | gzip; } | sync_with)" "end empty//"
same "$(cat box/a) $(sync_with < /dev/null)" "one end known//"

# Only the change time gives this edit away.
touch -r box/a time
echo eno 1<> box/a
touch -r time box/a
rm box/b
same "$(sync_with < /dev/null)" "$(printf 'changed a//\nmissing b//\nend known//')"
holds "$(printf './a\0' | script_as "$PWD/state/script" inspect "$PWD/box")" "$(sha256sum < box/a | cut -d ' ' -f 1)  ./a//"
