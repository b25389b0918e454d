mkdir www out
head -c 9000000 /dev/urandom > www/big
: > www/empty
busybox httpd -p 127.0.0.1:8080 -h www
eventually curl --silent --output /dev/null http://127.0.0.1:8080/empty
fetch() { echo "http://127.0.0.1:8080/$1" | script "$PWD/out/$1" "$PWD/out/.parts"; }

# This one comes in three parts.
fetch big
cmp www/big out/big
fetch empty
same "$(ls -A out)" "$(printf 'big\nempty')"

exits 1 fetch absent > statuses 2> /dev/null
same "$(cat statuses)" 404
[ ! -e out/absent ] || fail "a refusal made a file"
