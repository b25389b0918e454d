# Removes the files below $1 that stdin names, and the directories that this empties.
# shellcheck disable=SC2016
cd "$1" && xargs -0 sh -c 'for file do
    rm -f "./$file" || exit
    case $file in */*) rmdir -p -- "${file%/*}" 2> /dev/null ;; esac
done; true' sh
