#!/usr/bin/env bash
# Checks that the manual's list of system calls is sufficient, and that systemd allows a hardened
# service to make them. Run from the build directory.
set -euo pipefail
script_directory=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/support/cases.sh
. "$script_directory/../support/cases.sh"
confined=$PWD/tests/syscalls/confined
manual=$script_directory/../../docs/operations.md
export LC_ALL=C
ulimit -c 0
# A different libc uses different system calls for the same functions.
grep -q "made on $(uname -m | tr _ -) Linux with $(getconf GNU_LIBC_VERSION)," "$manual" || exit 77

LOOP_COLUMN=3 WORKER_COLUMN=4 BOTH_COLUMNS=3,4 SIGSYS_STATUS=159
# System calls of libevent, of process exit, and of a child program's dynamic loader.
LIBEVENT_CALLS='epoll_wait epoll_pwait2 epoll_ctl poll pselect6 exit_group'
SOCKET_CALLS='accept4 ioctl readv writev'
LOADER_CALLS='arch_prctl set_tid_address newfstatat pread64 getrandom'

# list_syscalls COLUMNS PART... prints the system calls in those cells of the manual's table.
list_syscalls() {
    local parts="${*:2}"
    sed -n '/^## System calls/,$p' "$manual" | grep -E "^\| (${parts// /|}) \|" |
        cut -d '|' -f "$1" | grep -oE '\w+' | sort -u | xargs
}

# run_confined PART ROWS [EXTRA_CALLS] runs PART with one process-wide filter, then per-thread
# filters.
run_confined() {
    local rows="pool malloc $2" extra_calls="$LIBEVENT_CALLS${3:+ $3}"
    "$confined" "$1" "$(list_syscalls $BOTH_COLUMNS "$rows" threads) $extra_calls"
    "$confined" "$1" "$(list_syscalls $LOOP_COLUMN "$rows") $extra_calls" \
        "$(list_syscalls $WORKER_COLUMN "$rows")"
}

test_pools_and_futures_make_only_the_listed_calls() {
    run_confined pool pool
}

test_threads_and_monitoring_make_only_the_listed_calls() {
    "$confined" threads "$(list_syscalls $BOTH_COLUMNS pool malloc threads timers) $LIBEVENT_CALLS"
}

test_adaptive_pools_make_only_the_listed_calls() {
    "$confined" adaptive \
        "$(list_syscalls $BOTH_COLUMNS pool malloc threads adaptive) $LIBEVENT_CALLS"
}

test_files_make_only_the_listed_calls() {
    run_confined files files
}

test_dns_makes_only_the_listed_calls() {
    run_confined dns dns
}

test_programs_make_only_the_listed_calls() {
    local rows='pool malloc programs'
    "$confined" programs \
        "$(list_syscalls $BOTH_COLUMNS "$rows" threads) $LIBEVENT_CALLS $LOADER_CALLS"
    "$confined" programs "$(list_syscalls $LOOP_COLUMN "$rows") $LIBEVENT_CALLS" \
        "$(list_syscalls $WORKER_COLUMN "$rows" threads) $LOADER_CALLS access exit_group"
}

test_http_makes_only_the_listed_calls() {
    run_confined http 'http files' "$SOCKET_CALLS"
}

test_an_unlisted_call_kills_the_process() {
    run_confined pool pool
    assert_exit_status $SIGSYS_STATUS "$confined" files \
        "$(list_syscalls $BOTH_COLUMNS pool malloc threads) $LIBEVENT_CALLS"
    assert_exit_status $SIGSYS_STATUS "$confined" files \
        "$(list_syscalls $BOTH_COLUMNS pool malloc files) $LIBEVENT_CALLS" \
        "$(list_syscalls $WORKER_COLUMN pool malloc)"
}

expand_syscall_group() {
    local name
    for name in $(systemd-analyze syscall-filter "$1" | grep -E '^ +[@a-z_]'); do
        case $name in @*) expand_syscall_group "$name" ;; *) echo "$name" ;; esac
    done
}

test_a_hardened_service_may_make_every_listed_call() {
    skip_unless_installed systemd-analyze
    { expand_syscall_group @privileged && expand_syscall_group @resources; } >forbidden
    expand_syscall_group @system-service | grep -vxFf forbidden >allowed
    list_syscalls $BOTH_COLUMNS '[a-z]+' | xargs -n 1 >calls
    assert_contains calls '^futex$'
    assert_contains forbidden '^setpriority$'
    ! grep -vxFf allowed calls || fail_test "systemd forbids the system calls above"
}

run_cases
