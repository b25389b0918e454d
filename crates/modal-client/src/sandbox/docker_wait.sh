# Waits until dockerd answers, or fails once it has exited. $1 is as $2 of docker.sh.
until docker info > /dev/null 2>&1; do
    [ -e "$1$MODAL_SANDBOX_ID/exited" ] && exit 1
    sleep 0.25
done
