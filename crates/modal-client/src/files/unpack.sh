# Unpacks the gzipped tar archive on stdin into the directory $1.
set -e
command -v tar > /dev/null || { echo "tar: not found" >&2; exit 127; }
if [ -w /tmp ]; then scratch=/tmp; else scratch=$1; mkdir -p "$1"; fi

# The archive is gathered in a file with no name, so that a broken transfer changes nothing.
draft=$scratch/.modal-client-upload.$$
(umask 077; : > "$draft")
# shellcheck disable=SC2094 # It is read after the write.
exec 3> "$draft" 4< "$draft"
rm "$draft"
cat >&3

# Files get the time of their arrival, or a build tool would take changed ones for old.
mkdir -p "$1"
exec tar -xzpomf - -C "$1" <&4
