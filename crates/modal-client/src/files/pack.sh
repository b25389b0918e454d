# Writes all that is below the directory $1 to stdout, as a gzipped tar archive.
exec tar -czf - -C "$1" .
