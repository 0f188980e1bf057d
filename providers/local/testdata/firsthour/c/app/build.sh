make test

# What builds and test suites ask of the machine.
. /etc/os-release
[ -n "$ID" ]
[ "$(TZ=Asia/Tokyo date -d @0 +%H)" = 09 ]
[ "$(printf 'é' | wc -m)" = 1 ]
[ "$(bash -lc 'echo "$PATH"')" = "$PATH" ]
[ -z "$(fc-match monospace 2>&1 >/dev/null)" ]
fc-match monospace | grep Mono
script -qec 'echo > /dev/tty' /dev/null
openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout /var/tmp/key.pem -out /var/tmp/certificate.pem
