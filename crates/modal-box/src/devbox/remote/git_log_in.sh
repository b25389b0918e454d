# Puts the credential on stdin into the memory of Git's cache, which answers for the URL $1 only,
# with or without `.git` at its end.
set -e
credential=$(cat)
# Git may only ask. After one refusal it would otherwise erase a token that is still good.
# shellcheck disable=SC2016
helper='!f() { [ "$1" != get ] || git credential-cache get; }; f'
for url in "${1%.git}" "${1%.git}.git"; do
    git config --global "credential.$url.useHttpPath" true
    # The empty helper switches off any of the image's, which might write the token to disk.
    git config --global --replace-all "credential.$url.helper" ''
    git config --global --add "credential.$url.helper" "$helper"
    # It is kept for as long as a box can live: the token's own life is the limit.
    printf 'url=%s\n%s\n\n' "$url" "$credential" | git credential-cache --timeout 86400 store
done
