# Gives $2 rows and $3 columns to the terminal of the command whose environment holds the mark $1.
# The oldest of its processes comes first, since a later one may have a terminal of its own.
for pause in 0.1 0.5 0; do
    # shellcheck disable=SC2013 # Each line is one number.
    for pid in $(grep -ls -e "$1" /proc/[0-9]*/environ | cut -d / -f 3 | sort -n); do
        for stream in 0 1 2; do
            [ -c "/proc/$pid/fd/$stream" ] &&
                stty rows "$2" cols "$3" 2> /dev/null < "/proc/$pid/fd/$stream" && exit
        done
    done
    # A process that is just starting shows no environment.
    sleep "$pause"
done
echo "the command has no terminal, or the image has no stty" >&2
exit 1
