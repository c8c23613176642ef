#!/bin/sh
# A PE that is killed ends its job, and the last snapshot stays whole: it opens on another number of PEs.
# Calls on an owner that has left early fail, and do not hang.
# Usage: deaths_test.sh PROGRAM memory|tcp DEATH...
set -eu
launch=$(dirname "$0")/../coll/launch program=$1 wiring=$2
shift 2
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

"$launch" openshmem "$wiring" 2 "$program" save "$folder/table.hk"
for death in "$@"; do
    status=0
    timeout 60 "$launch" openshmem "$wiring" 3 "$program" "$death" "$folder/table.hk" >"$folder/log" 2>&1 || status=$?
    if [ "$status" = 0 ] || [ "$status" = 124 ] || ! grep -q 'signal 9' "$folder/log"; then
        cat "$folder/log"
        echo "after $death the job's status is $status" >&2
        exit 1
    fi
done
timeout 60 "$launch" openshmem "$wiring" 5 "$program" leave "$folder/table.hk"
