#!/usr/bin/env bash
# Checks the sources and the command line of examples/kvserver.
# shellcheck source=tests/support/cases.sh
. "$(dirname "$0")/../support/cases.sh"

source_directory=$(cd "$(dirname "$0")/../../examples/kvserver" && pwd)
server=$PWD/examples/kvserver/kvserver

# Prints each line of the given files that uses a lock or an atomic, and fails if there is none.
find_synchronization() {
    grep -En -e 'pthread_(mutex|cond|rwlock|spin|barrier|once)|\<(mtx|cnd|sem)_|sqlite3_mutex' \
        -e '_Atomic|atomic_|stdatomic|__sync_|\<volatile\>|evthread_|THREADSAFE|enable_locking' "$@"
}

test_the_sources_use_no_mutex_and_no_atomic() {
    local sample
    for sample in 'pthread_mutex_t lock;' 'atomic_int count;' '_Atomic int count;' 'mtx_t lock;'; do
        find_synchronization -q <<<"$sample"
    done
    assert_exit_status 1 find_synchronization "$source_directory"/*.[ch]
}

test_the_sources_include_no_private_header() {
    assert_exit_status 1 grep -En '#include ("[^"]*/|<(os|util|pool|bridge|future)/)' \
        "$source_directory"/*.[ch]
}

test_an_invalid_option_gets_an_error_that_names_it() {
    assert_exit_status 2 "$server" --port 0 --database database --loops 0 2>log
    assert_contains log "--loops must be from 1 to 64, not '0'"
    assert_exit_status 2 "$server" --port 0 --database 2>log
    assert_contains log "'--database' is unknown or has no value"
    assert_exit_status 1 "$server" --port 0 --database missing/database 2>log
    assert_contains log 'kvserver: missing/database: '
    assert_exit_status 1 "$server" --port 0 --database :memory: 2>log
    assert_contains log "must be a file, not ':memory:'"
}

run_cases
