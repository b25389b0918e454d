echo 'PATH=/profile:/usr/bin:/bin' > "$HOME/.profile"
same "$(PATH=/venv:/bin script_as sh -lc 'echo "$PATH|$0|$1"' name 'a  b')" "/venv:/bin:/profile:/usr/bin:/bin|name|a  b"
same "$(script_as bash -lc 'echo "${BASH:+bash}"')" bash
same "$(script_as no-such-shell -lc 'echo ran')" ran
exits 7 script_as sh -lc 'exit 7'
