# One attempt at downloading the URL on stdin to $1. What arrives is kept in the directory $2, from
# which another attempt resumes. The HTTP status of each refusal goes to stdout.
target=$1 parts=$2
connections=16 least_part=4194304
IFS= read -r url
command -v curl > /dev/null || { echo "curl: not found" >&2; exit 127; }
[ ! -d "$target" ] || { echo "it is a directory" >&2; exit 1; }
mkdir -p "$parts" && cd "$parts" || exit 1

# The URL goes through a pipe, since every process can read another's arguments.
get() {
    printf 'url = "%s"\n' "$url" |
        curl --disable --config - --globoff --location --proto =http,https --fail --silent \
            --show-error --connect-timeout 30 --speed-time 60 --speed-limit 1 "$@"
}
# What follows $1 in the last line of the headers in $2 that begins with it.
header() {
    tr -d '\r' < "$2" | grep -i "^$1" | tail -n 1 | cut -d ' ' -f 2-
}
status() {
    header HTTP/ "$1" | cut -d ' ' -f 1
}
finish() {
    mv -f whole "$target" && cd / && rm -rf "$parts"
    exit
}
# Completes the part that goes from byte $1 to just before byte $2.
get_part() {
    : >> "part$1"
    from=$(($1 + $(wc -c < "part$1")))
    if [ "$from" -lt "$2" ]; then
        : > "head$1"
        # The cap stops a server that ignores the range. Older curls hold a redirect's page to it too.
        get --range "$from-$(($2 - 1))" --max-filesize "$step" --header "If-Match: $etag" \
            --dump-header "head$1" >> "part$1"
        case $(status "head$1") in
            206 | "") ;;
            [45]*) status "head$1" ;;
            *) : > "part$1" ;;
        esac
    fi
    [ $(($1 + $(wc -c < "part$1"))) -eq "$2" ] || { echo "a part is incomplete" >&2; return 1; }
}

# A signed URL is good for one method, so its first byte is asked for, and not its headers.
if [ ! -e probed ]; then
    : > probe
    : > whole
    get --range 0-0 --dump-header probe --output whole
    case $?/$(status probe)/$(header content-range: probe) in
        0/206/*/[0-9]*) : > probed ;;
        # The server does not tell the size.
        0/206/*) get --output whole && finish; exit 1 ;;
        # It has no ranges and sent everything, or the file has no first byte.
        0/200/* | */416/*) finish ;;
        *) status probe; exit 1 ;;
    esac
fi
size=$(header content-range: probe | cut -d / -f 2)
case $size in *[!0-9]* | 0*) echo "the server gave no usable size" >&2; exit 1 ;; esac
# So that parts of two versions are never joined. With no value, curl leaves the header out.
etag=$(header etag: probe | grep '^"')
step=$((size / connections + 1))
[ "$step" -ge "$least_part" ] || step=$least_part

start=0 starts='' jobs='' failed=''
while [ "$start" -lt "$size" ]; do
    get_part "$start" $((start + step < size ? start + step : size)) &
    starts="$starts $start" jobs="$jobs $!" start=$((start + step))
done
for job in $jobs; do wait "$job" || failed=yes; done
[ -z "$failed" ] || exit 1
: > whole
for start in $starts; do cat "part$start" >> whole && rm "part$start" || exit 1; done
finish
