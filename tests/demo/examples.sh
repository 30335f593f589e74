#!/usr/bin/env bash
# Tests the single-file examples. Run from the build directory.
set -euo pipefail
# shellcheck source=tests/support/cases.sh
. "$(dirname "$0")/../support/cases.sh"
examples=$PWD/examples
export LC_ALL=C

# start_server EXAMPLE FILE sets $server_pid and $address.
start_server() {
    skip_unless_installed "$examples/$1"
    : >log
    "$examples/$1" "$2" 0 2>log &
    server_pid=$!
    trap 'kill -KILL "$server_pid"' EXIT
    wait_until grep -q '^listening on 127.0.0.1:' log
    address=/dev/tcp/127.0.0.1/$(sed -n 's/^listening on .*://p' log)
}

# After SIGTERM, the server exits only when all of its tasks have completed.
stop_server() {
    kill "$server_pid"
    wait_until has_server_exited
    trap - EXIT
    wait "$server_pid" || fail_test "the server failed: $(cat log)"
}

has_server_exited() {
    ! kill -0 "$server_pid" 2>/dev/null
}

test_offload_reports_a_result_or_an_error() {
    "$examples/offload" /proc >out
    assert_contains out '^0 bytes free$'
    "$examples/offload" >out
    assert_contains out '^[1-9][0-9]* bytes free$'
    assert_exit_status 1 "$examples/offload" none 2>out
    assert_contains out 'No such file'
}

test_resolve_handles_more_names_than_its_concurrency_limit() {
    printf '127.0.%s\n' {0..7}.{1..250} 0.1 0.1 >names
    "$examples/resolve" names | sort | cmp - <(sed 's/.*/& &/' names | sort)
    printf '\r\n 127.1\t::1\r\n' | "$examples/resolve" | sort >out
    printf '127.1 127.0.0.1\n::1 ::1\n' | cmp - out
    : | "$examples/resolve" | cmp - /dev/null
}

test_resolve_reports_a_failed_name_and_continues() {
    # libc rejects this address without querying a DNS server.
    echo $'::1%no\e[2Jsuch 127.0.0.1' | assert_exit_status 1 "$examples/resolve" >out 2>errors
    assert_contains out '^127.0.0.1 127.0.0.1$'
    assert_contains errors '^::1%no\?\[2Jsuch: '
    assert_exit_status 1 "$examples/resolve" none 2>errors
    assert_contains errors '^none: No such file'
    echo 127.0.0.1 | assert_exit_status 1 "$examples/resolve" >/dev/full 2>errors
    assert_contains errors 'No space'
}

test_chain_sends_the_compressed_file_or_an_error() {
    start_server chain file
    assert_contains <(cat <"$address") '^error: No such file'
    for size in 0 1 65536 65537 300000; do
        head -c "$size" /dev/urandom >file
        gunzip <"$address" | cmp - file
    done
    stop_server
    assert_exit_status 2 "$examples/chain" file 65536 2>out
    assert_contains out 'port must be'
}

is_server_reading_fifo() {
    [ -n "$(find "/proc/$server_pid/fd" -lname '*/fifo' 2>/dev/null)" ]
}

test_chain_is_cancelled_on_disconnect_or_after_two_seconds() {
    mkfifo fifo
    start_server chain fifo
    : <"$address"
    wait_until grep -qi 'cancel' log
    assert_exit_status 1 is_server_reading_fifo
    cat <"$address" >out
    assert_contains out '^error: .*(deadline|[Tt]imed out)'
    stop_server
}

# send_query FD SQL prints the response.
send_query() {
    local line
    printf '%s\n' "$2" >&"$1"
    while read -r -t 60 -u "$1" line; do
        printf '%s\n' "$line"
        [[ $line == row* ]] || break
    done
}

# assert_response SQL EXPECTED
assert_response() {
    local actual
    actual=$(send_query 3 "$1")
    [ "$actual" = "$2" ] || fail_test "$1 returned: $actual"
}

test_sqlite_returns_rows_and_errors() {
    start_server sqlite 'my data.db'
    exec 3<>"$address"
    assert_response 'create table t(a, b);' ok
    assert_response "insert into t values (1, 'l''été'), (2.5, null), (x'00ff', 'a' || char(10))" ok
    assert_response 'select * from t' \
        $'row 1 \'l\'\'été\'\nrow 2.5 NULL\nrow x\'00ff\' x\'610a\'\nok'
    assert_response 'select * from missing' 'error: no such table: missing'
    assert_response 'select 1; delete from t' 'error: send one statement on each line'
    for sql in begin "attach 'other' as other" 'create temp table u(a)' 'pragma synchronous = 0'; do
        assert_response "$sql" 'error: not authorized'
    done
    assert_response "update t set b = 0 returning printf('%.*c', 3000000, 'x')" \
        'error: string or blob too big'
    assert_response 'select count(*) from t where b = 0' $'row 0\nok'
    exec 3>&-
    stop_server
    assert_exit_status 1 "$examples/sqlite" none/db 0 2>out
    assert_contains out 'none/db: unable to open'
}

test_sqlite_loses_no_write_among_many_clients() {
    start_server sqlite db
    exec 3<>"$address"
    assert_response 'create table t as select 0 as n' ok
    local client_pids=()
    for client in {1..8}; do
        (
            exec 4<>"$address"
            printf 'update t set n = n + 1 -- %s\n' {1..10} >&4
            head -n 10 <&4 >"responses.$client"
        ) &
        client_pids+=($!)
    done
    wait "${client_pids[@]}"
    [ "$(cat responses.* | grep -cx ok)" = 80 ] || fail_test "$(cat responses.*)"
    assert_response 'select n from t' $'row 80\nok'
    exec 3>&-
    stop_server
}

get_cpu_ticks() {
    cut -d ' ' -f 14 "/proc/$server_pid/stat"
}

has_used_cpu_since() {
    [ "$(get_cpu_ticks)" -ge $(($1 + 5)) ]
}

test_sqlite_reads_during_an_infinite_write_and_interrupts_it_on_disconnect() {
    start_server sqlite db
    exec 3<>"$address" 4<>"$address"
    assert_response 'create table t(n)' ok
    echo 'with c(n) as (select 1 union all select n + 1 from c) insert into t select max(n) from c' >&4
    wait_until has_used_cpu_since "$(get_cpu_ticks)"
    assert_response 'select count(*) from t' $'row 0\nok'
    exec 4>&-
    assert_response 'insert into t values (7) returning n' $'row 7\nok'
    assert_response 'select n from t' $'row 7\nok'
    exec 3>&-
    stop_server
}

run_cases
