# Copies one link for `cp`. The arguments are the step, the link's path and, for `link`, its target.
set -e
directory=${2%/*}/
case $1 in
    link)
        mkdir -p "$directory"
        rm -f "$2"
        ln -s -- "$3" "$2"
        ;;
    pack) TAR_OPTIONS=--no-unquote tar -czf - -C "$directory" "./${2##*/}" ;;
esac
