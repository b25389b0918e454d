echo 'PATH=/reset:/usr/bin:/bin' > "$HOME/.profile"
same "$(PATH=/venv:/bin script sh 'echo "${PATH%%:*}"')" /venv
echo 'PATH=/added:/venv:/bin' > "$HOME/.profile"
same "$(PATH=/venv:/bin script sh 'echo "${PATH%%:*}"')" /added
exits 7 script no-such-shell 'exit 7'
