#!/bin/sh
# Runs a command and ends with it. SIGHUP restarts it, so synced code takes effect in the same container.
trap 'again=yes; kill "$child"' HUP
trap 'again=; kill "$child"' TERM INT

again=yes
while [ "$again" ]; do
    again=
    "$@" &
    child=$!
    # A signal ends a wait early, and the next process needs this one's ports.
    while wait "$child"; status=$?; kill -0 "$child" 2>/dev/null; do :; done
done
exit "$status"
