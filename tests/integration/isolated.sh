#!/usr/bin/env bash
# Runs a command where only the loopback address exists, so that no agent CLI can reach a real service.
set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin
for flags in --net "--net --map-root-user"; do
    # shellcheck disable=SC2086  # the flags are separate words
    if unshare $flags ip link set lo up 2>/dev/null; then
        exec unshare $flags sh -c 'ip link set lo up && exec "$@"' sh "$@"
    fi
done
echo "No network namespace can be made here, so this runs with the machine's network." >&2
exec "$@"
