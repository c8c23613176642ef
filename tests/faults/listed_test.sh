#!/bin/sh
# Every public function is called by the tests of faults, or by the model that they drive. Usage: listed_test.sh SOURCE
set -eu
cd "$1"

names=$(cat include/*.h include/hotkeel/*.h | sed -n 's/^HK_API[^(]*[ *]\(hk_[a-z0-9_]*\)(.*/\1/p')
test "$(echo "$names" | wc -l)" -gt 50
status=0
for name in $names; do
    grep -qw "$name" tests/faults/faults_*.c tests/table/model*.c && continue
    echo "$name is in no test of faults: add it to one of tests/faults/faults_*.c"
    status=1
done
exit $status
