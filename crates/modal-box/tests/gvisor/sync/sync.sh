mkdir -p tree/src
step() { mkdir -p "/tmp/state/$1"; script "/tmp/state/$1/script" '' "$2" /tmp/workdir ''; }
survey() { step "$1" sync < /dev/null | grep -v '^time '; }

printf one > tree/src/a
printf two > 'tree/b\c'
ln -s src/a tree/link
ln -s nowhere tree/src/link
printf './src\0' > directories
printf './b\\c\0./src/a\0' > files
printf './link\0./src/link\0' > links
{
    echo "false 2 5 0 0 0 0 $(wc -c < directories) $(wc -c < files) $(wc -c < links)"
    { cat directories files links; echo end; (cd tree && tar -cf - ./b?c ./src/a ./link ./src/link); } | gzip
} > first
receipt=$(step 1 sync < first)
digest() { printf %s "$1" | sha256sum | cut -c 1-32; }
checksum=$(printf '%s\n' 81a4 81a4 a a 4 "$(digest two)" "$(digest one)" src/a nowhere | sha256sum)
holds "$receipt" "checksum ${checksum%% *}//"
same "$(cat /tmp/workdir/link)" one
same "$(survey 1)" 'end known//'

# Here this moves no time.
for name in src/a 'b\c'; do
    python3 -c 'import mmap, sys
with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
    memory[:1] = b"x"' "/tmp/workdir/$name"
    holds "$(survey 1)" "changed $name//"
done
holds "$(printf './src/a\0' | step 1 inspect)" "$(digest xne)"

rm /tmp/workdir/link
holds "$(survey 1)" 'missing link//'

# A second ledger learns what the first one sent, and removes some of that.
same "$(survey 2 | sort | xargs -0 printf %s)" "$(printf '%s//\n' 'end unknown' 'synced ./b\c' \
    'synced ./link' 'synced ./src' 'synced ./src/a' 'synced ./src/link')"
{
    echo 'false 0 0 0 19 6 0 0 0 0'
    printf './src/a\0./src/link\0./src\0end\n' | gzip
} | step 2 sync > /dev/null
same "$(cd /tmp/workdir && printf %s ./*)" './b\c'
same "$(sort /tmp/state/synced)" "$(printf '%s//\n' 'synced ./b\c' 'synced ./link')"

# A pull learns what is new or changed, whatever its name. A sync can ask the same of single paths.
odd=$(printf 'a "b\\\n\t\377'\''c')
mkdir -p "/tmp/workdir/$odd/deep"
touch "/tmp/workdir/$odd/deep/file"
{ echo 'false 0 0 0 0 0 0 0 0 0'; echo end | gzip; } | step 2 sync > /dev/null
printf './%s\0' "$odd" > list
answer=$({ echo "walk $(wc -c < list)"; cat list; } | step 2 pull)
holds "$answer" "$(cat /tmp/state/2/born)//"
holds "$answer" " ./$odd//
end//"
holds "$answer" " ./$odd/deep/file//"
born=$(cat /tmp/state/2/born)
step 2 inherit < /dev/null
[ "$(cat /tmp/state/2/born)" != "$born" ] || fail "the time of the first sync is the same"
same "$(step 3 pull < /dev/null)" 'end unknown//'

# Many files are hashed in two halves, which keep their order.
mkdir many
for n in $(seq 1001); do printf %s "$n" > "many/$n"; done
mv many/700 'many/7
00'
(cd many && printf '%s\0' ./*) > files
receipt=$({
    echo "false 1001 1001 0 0 0 0 0 $(wc -c < files) 0"
    { cat files; echo end; (cd many && tar -cf - ./*); } | gzip
} | step 2 sync)
checksum=$({ yes 81a4 | head -n 1001; sha256sum many/* | grep -Eo '[0-9a-f]{64}' | cut -c 1-32; } | sha256sum)
holds "$receipt" "checksum ${checksum%% *}//"
