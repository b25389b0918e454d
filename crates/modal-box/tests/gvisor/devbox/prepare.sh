export GIT_CONFIG_SYSTEM="$PWD/system-config"
git config --global user.name own
script
git init --quiet
git commit --quiet --allow-empty -m first
same "$(git log --format='%an %ae')" "own modalbox@localhost"
