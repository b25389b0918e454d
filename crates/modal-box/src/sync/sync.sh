# The sandbox's half of a sync, and of a pull. It needs a POSIX shell and tools that BusyBox has.
#
# A stamp is what `stat` says of a path. It holds the change time, which no program can set back.
# Between syncs, `watched` lists the synced paths and `before` holds their stamps. `synced` names
# the paths that syncs have put in the workdir, and outlives any one ledger. `born` has the time of
# the first sync.
# `load.sh` passes on its arguments: the path and text of this script, the step, the workdir and
# the latch, which may be empty.
# Paths come in with a NUL after each. Records go out ending in `//`, which no path holds.
# shellcheck disable=SC2016 # The single quotes hold programs for awk and sh.
set -eu
export LC_ALL=C TZ=UTC0
umask 022
state=${1%/*} step=$3 workdir=$4 latch=$5
synced=${state%/*}/synced

# Begins an awk program, which then sees each whole `record`.
records='
    { record = held $0; held = "" }
    substr(record, length(record) - 1) != "//" { held = record "\n"; next }'

# `cat` is there to fail on a full disk, since `stat` fails for every missing path.
stamps() {
    xargs -0 -r stat -c '%f %s %i %Y %z %n//' 2> /dev/null | cat
}

# Under gVisor a write through `mmap` moves no time, so there a digest goes with each file's stamp.
is_gvisor() {
    { read -r kernel < /proc/version; } 2> /dev/null || return 1
    case $kernel in *gvisor* | *'Sun Jan 10 15:06:54 PST 2016'*) ;; *) return 1 ;; esac
}

# Adds what `sha256sum` left in `digests` to `now`.
keep_digests() {
    sed 's|^\\||; s|\\\\|\\|g; s|^|digest |; s|$|//|' "$state/digests" >> "$state/now"
}

# Under gVisor, adds the digests of the files whose stamps are in $1.
add_digests() {
    is_gvisor || return 0
    awk "$records"'
        record == $0 && /^8/ { at = index($0, " ./"); print substr($0, at + 1, length($0) - at - 2) }
    ' "$1" | tr '\n' '\0' | xargs -0 -r sha256sum 2> /dev/null | cat > "$state/digests"
    keep_digests
}

# The file system's time, in the `stat` format $1.
clock() {
    echo > "$state/clock"
    stat -c "$1" "$state/clock"
}

# Returns once a change would move a stamp that was taken before the call.
next_tick() {
    tick=$(clock %z)
    while time=$(clock %z); [ "$time" = "$tick" ]; do :; done
}

# Prints the paths whose stamps are not as the last sync left them.
compare() {
    awk "$records"'
        {
            at = index(record, " ./")
            path = substr(record, at + 3)
            key = record ~ /^digest/ ? "/" path : path
            stamp = record ~ /^4/ ? "directory" : substr(record, 1, at)
        }
        FILENAME == ARGV[1] { before[key] = stamp == "gone " ? "" : stamp; next }
        { if (before[key] != stamp) print "changed " path; before[key] = "" }
        END { for (key in before) if (before[key] != "" && key !~ /^\//) print "missing " key }
    ' "$state/before" "$state/now"
}

has_stamps() {
    [ -f "$state/watched" ] && [ -f "$state/before" ] && [ -f "$synced" ]
}

survey() {
    is_new=
    [ -d "$workdir" ] || { is_new=yes; mkdir -p "$workdir"; }
    cd "$workdir"
    : > "$state/inspected"
    clock 'time %z//'
    if [ -z "$is_new" ] && has_stamps; then
        stamps < "$state/watched" > "$state/now"
        add_digests "$state/now"
        if ! cmp -s "$state/before" "$state/now"; then
            compare > "$state/report"
            if [ -s "$state/report" ]; then
                cat "$state/report"
            else
                # They mean the same. With the same bytes too, the next survey need not compare.
                cp "$state/now" "$state/next"
                mv "$state/next" "$state/before"
            fi
        fi
        echo "end known//"
        return
    fi
    # This ledger takes the workdir over, so the stamps of every other are out of date.
    [ "$step" = sync-and-forget ] || for other in "${state%/*}"/*/; do
        [ "$other" = "$state/" ] || rm -rf "$other"
    done
    rm -f "$state/before"
    [ -f "$state/born" ] || stat -c %z "$state/clock" > "$state/born"
    : > "$state/now"
    : > "$state/watched"
    if [ -n "$is_new" ]; then
        : > "$synced"
        echo "end empty//"
    else
        : >> "$synced"
        cat "$synced"
        echo "end unknown//"
    fi
}

# Prints the stamp and then the digest of each path on stdin.
inspect() {
    cd "$workdir"
    cat > "$state/inspected"
    stamps < "$state/inspected" > "$state/stamps"
    tee -a "$state/now" < "$state/stamps"
    add_digests "$state/stamps"
    next_tick
    # Each sha256sum escapes odd names in its own way, so those go one by one.
    xargs -0 -r sh -c '
        for path do
            if [ -L "$path" ]; then sum=$(readlink "$path" | sha256sum)
            elif [ ! -f "$path" ]; then continue
            else
                case $path in
                    *\\* | *[[:cntrl:]]*) sum=$(sha256sum < "$path") || continue ;;
                    *) printf "%s\0" "$path"; continue ;;
                esac
            fi
            printf "%s  %s//\n" "${sum%% *}" "$path" >&3
        done' sh < "$state/inspected" 3> "$state/odd" | xargs -0 -r sha256sum | sed 's|$|//|'
    cat "$state/odd"
}

# Prints the next $1 bytes of stdin.
take() {
    dd bs="$1" count=1 iflag=fullblock 2> /dev/null
}

# Begins an awk program. `emit` prints a path for `xargs`, since not every awk can print a NUL.
emit='
    function emit(path,    escaped, n) {
        path = substr(path, 1, length(path) - 2)
        if (path !~ /^[A-Za-z0-9\/._-]*$/) for (n = 1; n <= length(path); n++) escaped = escaped "\\" substr(path, n, 1)
        print "./" (n ? escaped : path)
    }'

# After a survey, prints the stamps of what has changed, and of what is new in a synced directory.
# Then it answers for the new directories, which the other side may well ignore.
pull() {
    { [ -d "$workdir" ] && has_stamps; } || { echo "end unknown//"; return; }
    : > "$state/report"
    survey
    echo "$(cat "$state/born" 2> /dev/null)//"
    { echo .; awk "$emit$records"'record ~ /^4/ { emit(substr(record, index(record, " ./") + 3)) }' "$state/now"; } |
        xargs sh -c 'exec find "$@" -mindepth 1 -maxdepth 1 -print0' sh | xargs -0 -r printf 'seen %s//\n' |
        awk "$emit$records"'
            record ~ /^synced/ { known[substr(record, 10)] }
            record ~ /^changed/ { emit(substr(record, 9)) }
            record ~ /^seen/ && !(substr(record, 8) in known) { emit(substr(record, 8)) }
        ' "$synced" "$state/report" - | xargs -r printf '%s\0' | stamps
    echo end//
    read -r _ size || return 0
    take "$size" | xargs -0 sh -c 'exec find "$@" -name .git -prune -o -print0' sh 2> /dev/null | stamps
    echo end//
}

# Moves each list from stdin to a file of its name. The arguments are their sizes.
receive() {
    for list in parents old_files old_directories forgotten directories files links; do
        : > "$state/$list"
        [ "$1" = 0 ] || take "$1" > "$state/$list" ||
            { echo "dd cannot write $state/$list; is the disk full?" >&2; exit 1; }
        shift
    done
    # A list that is cut short ends in part of a path, which may be some other path.
    read -r end && [ "$end" = end ] || exit 1
}

# Prints the lists that are named.
lists() {
    (cd "$state" && exec cat "$@")
}

# Adds the paths on stdin to `synced` if $1 is `synced`, and else takes them out.
amend_synced() {
    xargs -0 -r printf "$1 %s//\\n" | awk "$records"'
        { kept[substr(record, index(record, " "))] = record ~ /^synced/ }
        END { for (path in kept) if (kept[path]) print "synced" path }
    ' "$synced" - > "$state/next"
    mv "$state/next" "$synced"
}

# Python tells versions of a file apart by their size and their time in whole seconds.
leave_the_second() {
    second=$(clock %Y)
    xargs -0 -r stat -c %Y < "$state/files" 2> /dev/null | grep -qx "$second" || return 0
    while [ "$(clock %Y)" = "$second" ]; do sleep 0.05; done
}

make_room() {
    [ "$keeps_size" = false ] || leave_the_second
    [ ! -s "$state/parents" ] || xargs -0 sh -c '
        for path do
            [ ! -L "$path" ] || { echo "$path became a link during the sync; try again" >&2; exit 1; }
        done' sh < "$state/parents"
    [ ! -s "$state/old_files" ] || xargs -0 rm -f < "$state/old_files"
    # One that holds what the sandbox made stays.
    [ ! -s "$state/old_directories" ] || xargs -0 rmdir < "$state/old_directories" 2> /dev/null || :
    [ ! -s "$state/directories" ] || xargs -0 sh -ec '
        for path do
            if [ -L "$path" ] || { [ -e "$path" ] && [ ! -d "$path" ]; }; then rm -f "$path"; fi
        done' sh < "$state/directories"
    lists files links | xargs -0 -r rm -rf
}

apply() {
    # shellcheck disable=SC2086 # It holds seven numbers.
    receive $sizes
    [ "$step" = sync-and-forget ] || lists inspected directories files links | amend_synced synced
    [ -n "$is_new" ] || make_room
    [ ! -s "$state/directories" ] || xargs -0 mkdir -p < "$state/directories"
    # With -m each file is newer than anything that was built from its last version.
    if [ -s "$state/files" ] || [ -s "$state/links" ]; then tar -xmpof -; fi
    cat > /dev/null
    if [ -s "$state/old_files" ] || [ -s "$state/old_directories" ] || [ -s "$state/forgotten" ]; then
        lists old_files old_directories forgotten | amend_synced released
    fi
}

# Prints the digests of the files just written. Many are hashed in two halves at once.
hash_written() {
    if [ "$file_count" -lt 1000 ]; then xargs -0 -r sha256sum < "$state/files"; return; fi
    half() { tr '\0\n' '\n\0' < "$state/files" | "$@" | tr '\0\n' '\n\0' | xargs -0 sha256sum || :; }
    half tail -n "+$((file_count / 2 + 1))" > "$state/later" &
    half head -n "$((file_count / 2))"
    wait
    cat "$state/later"
}

# Prints the kind and mode of each path just written, then the files' digests and the links' targets.
describe_written() {
    # Reading what is no longer a regular file might never end.
    awk -v files="$file_count" "$records"'
        ++count <= files && record !~ /^8/ { exit 1 }
        { print substr(record, 1, record ~ /^8/ ? 4 : 1) }
        END { if (count < paths) exit 1 }
    ' paths="$path_count" "$state/stamps" || return 0
    hash_written | tee "$state/digests" |
        awk '{ sub(/^\\/, "") } substr($0, 65, 4) == "  ./" { print substr($0, 1, 32) }'
    # BusyBox takes one link at a time.
    [ ! -s "$state/links" ] || xargs -0 readlink < "$state/links" ||
        xargs -0 -n 1 readlink < "$state/links"
}

commit() {
    lists files links directories | stamps > "$state/stamps"
    lists old_files old_directories | xargs -0 -r printf 'gone %s//\n' >> "$state/now"
    cat "$state/stamps" >> "$state/now"
    : > "$state/digests"
    # A change from before the stamps shows in the checksum, and any later one moves a stamp.
    next_tick
    checksum=$(describe_written 2> /dev/null | sha256sum)
    if is_gvisor; then keep_digests; fi
    echo "checksum ${checksum%% *}//"
    cd "$state"
    sort -zu watched inspected directories files links > next
    mv next watched
    mv now before
}

# Lets the command that waits in `latch.sh` go on, unless the archive marked itself as incomplete.
open_latch() {
    [ -n "$latch" ] || return 0
    if [ -e "$workdir/${latch##*/}" ]; then rm "$workdir/${latch##*/}"; return; fi
    : > "$latch"
    { read -r sleeper < "$latch.sleep" && kill -KILL "$sleeper"; } 2> /dev/null || :
}

if [ "$step" = inspect ]; then inspect; exit; fi
if [ "$step" = pull ]; then pull; exit; fi
# In a sandbox that started from a snapshot, every file may have a new change time.
if [ "$step" = inherit ]; then next_tick; clock %z > "$state/born"; exit; fi

[ "$step" = sync ] || trap 'rm -rf "$state"' EXIT
for tool in awk cat cp dd grep gzip head mkdir mv readlink rm rmdir sed sha256sum sort stat tail tar tee tr xargs; do
    command -v $tool > /dev/null || { echo "the image has no \`$tool\`; add it, or BusyBox" >&2; exit 1; }
done
survey
read -r keeps_size file_count path_count sizes || exit 0
if [ "$keeps_size" = unchanged ]; then open_latch; exit; fi
# `tar` accepts an archive that is cut between two files, so only `gzip` can tell that it was whole.
: > "$state/whole"
{ gzip -dc && echo yes > "$state/whole"; } | apply
[ -s "$state/whole" ] || { echo "the archive was cut short" >&2; exit 1; }
if [ "$step" = sync ]; then commit; else next_tick; fi
open_latch
echo "time $time//"
echo "end//"
