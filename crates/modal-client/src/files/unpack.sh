# Unpacks the gzipped tar archive on stdin into the directory $1.
# Files get the time of their arrival, or a build tool would take changed ones for old.
mkdir -p "$1" && exec tar -xzpomf - -C "$1"
