url=https://git.invalid/owner/repo
password_for() { echo "url=$1" | GIT_TERMINAL_PROMPT=0 git credential fill 2> /dev/null | grep password=; }
printf 'username=x\npassword=token-1\n' | script $url.git > /dev/null 2>&1
printf 'url=%s\nusername=x\npassword=token-1\n' $url | git credential reject
same "$(password_for $url) $(password_for $url.git)" "password=token-1 password=token-1"
same "$(password_for https://git.invalid/owner/other.git)" ""
if grep -rqs -D skip token-1 "$HOME"; then fail "the token is on the disk"; fi
