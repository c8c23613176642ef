#!/bin/sh
# A job starts and ends cleanly, beside MPI too, and a PE that dies or leaves ends it with an error.
# Usage: life_test.sh LIFE endings|more, life_test.sh LIFE python PYTHON, or life_test.sh LIFE launches COMMAND...
set -u
life=$1 launch=$(dirname "$0")/launch
failures=0

# expect STATUS TEXT COMMAND...: STATUS is a number, or "error". A success prints TEXT and nothing else.
expect() {
    wanted=$1 text=$2
    shift 2
    for _ in 1 2 3; do
        output=$(timeout 60 "$@" 2>&1)
        status=$?
        # Over TCP, Open MPI may write to a PE that has ended, and the launcher then reports the writer's SIGPIPE.
        [ "$wanted" != 0 ] && [ $status = 141 ] && [ "${3:-}" = tcp ] || break
    done
    case $wanted in
    0) [ $status = 0 ] && echo "$output" | tr '\n' ' ' | grep -qxE "($text) " ;;
    error) [ $status != 0 ] && [ $status != 124 ] && echo "$output" | grep -q "$text" ;;
    *) [ $status = "$wanted" ] && echo "$output" | grep -q "$text" ;;
    esac && return
    printf 'FAILED with status %s: %s\n%s\n' $status "$*" "$output"
    failures=$((failures + 1))
}

# With no wait between its signals, the launcher ends a failed job a second sooner.
export OMPI_MCA_odls_base_sigkill_timeout=0
either="openshmem|mpi"
case $2 in
endings)
    expect 0 "$either" "$launch" openshmem memory 3 "$life" fork
    expect 0 mpi "$launch" openshmem memory 2 "$life" mpi-first
    expect 0 untouched "$launch" openshmem memory 3 "$life" gathers-late
    expect error "signal 9" "$launch" openshmem memory 3 "$life" killed
    expect 3 "" "$launch" openshmem memory 3 "$life" fails
    expect 9 "PE 0 was in its exit from the job" "$launch" openshmem memory 3 "$life" leaves
    expect 9 "PE 0 was in a broadcast while PE 1 was in an allreduce" "$launch" openshmem memory 2 "$life" strays
    expect 9 "its Slurm step has 4 tasks" env SLURM_STEP_NUM_TASKS=4 "$life"
    expect 9 "expected auto, openshmem or mpi" env HOTKEEL_TRANSPORT=pigeon "$life"
    expect 9 "expected a size" env SHMEM_SYMMETRIC_HEAP_SIZE=big "$life"
    expect 9 "SMA_SYMMETRIC_SIZE is" env SMA_SYMMETRIC_SIZE=12x "$life"
    ;;
more)
    for way in "openshmem memory" "openshmem tcp" "mpi memory" "mpi tcp"; do
        # shellcheck disable=SC2086 # two arguments
        set -- "$launch" $way 3 "$life"
        expect 0 "$either" "$@" stop
        expect 0 "$either" "$@" mpi-second
        expect error "signal 9" "$@" killed
        expect 3 "" "$@" fails
        expect 9 "exit from the job" "$@" leaves
    done
    expect 0 failed "$launch" openshmem memory 3 "$life" reuses
    expect 0 mpi "$launch" openshmem memory 2 "$life" mpi-outlives
    expect 0 mpi "$launch" openshmem tcp 2 "$life" mpi-threads
    expect 9 MPI_THREAD_MULTIPLE "$launch" openshmem tcp 2 "$life" mpi-first
    expect 9 "the program has started MPI" env HOTKEEL_TRANSPORT=openshmem "$launch" openshmem memory 2 "$life" mpi-first
    expect 0 "$either" env SLURM_STEP_NUM_TASKS=4 SHMEM_SYMMETRIC_SIZE=1.5GB "$launch" openshmem memory 1 "$life"
    expect 0 "$either" env OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo UCX_NET_DEVICES=lo "$life"
    expect 0 mpi "$launch" openshmem memory 2 "$life" in-the-way
    # Here OpenSHMEM takes its own end for the program's, as it does on Ubuntu 24.04.
    expect 0 mpi "$launch" openshmem memory 8 "$life-hidden"
    ;;
python)
    set -- "$launch" openshmem memory 2 "$3" "$(dirname "$0")/python_life.py"
    expect 1 "PE 0 gave up" "$@" raises
    expect 1 "exit from the job" "$@" leaves
    expect 1 "disagree on the size, root, dtype or op" "$@" dtypes
    expect 1 "disagree on the size, root, dtype or op" "$@" scans
    ;;
launches)
    shift 2
    for i in $(seq 50); do expect 0 "$either" "$launch" openshmem memory $((i % 10 ? 2 : 8)) "$@"; done
    ;;
esac
[ $failures = 0 ]
