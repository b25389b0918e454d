printf 'long and old' | script "$PWD/new/file" 12 ''
ln -s new/file link
printf short | script "$PWD/link" 5 "$(sha256sum < new/file | cut -d ' ' -f 1)"
printf other | exits 75 script "$PWD/link" 5 stale
same "$(cat new/file)" short
