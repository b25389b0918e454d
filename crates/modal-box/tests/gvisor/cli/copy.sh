script link "$PWD/new/link" first
script link "$PWD/new/link" -second
same "$(readlink new/link)" -second
exits 1 script link "$PWD/new" third 2> /dev/null

mkdir back
script pack "$PWD/new/link" | tar -xzf - -C back
same "$(readlink back/link)" -second
