#!/usr/bin/env bash
# Tests examples/service. Run from the build directory.
set -euo pipefail
# shellcheck source=tests/support/cases.sh
. "$(dirname "$0")/../support/cases.sh"
service=$PWD/examples/service/service

await_port() {
    trap 'kill -KILL "$server_pid"' EXIT
    wait_until grep -q '^listening on' log
    port=$(sed -n 's/^listening on .*://p' log)
}

start_service() {
    skip_unless_installed "$service"
    skip_unless_installed curl
    touch db
    : >log
    "$service" 0 db red blue 2>log &
    server_pid=$!
    await_port
}

await_exit() {
    wait_until grep -q '^drain: ' log
    trap - EXIT
    wait "$server_pid" || fail_test "the server failed: $(cat log)"
}

stop_service() {
    kill "$server_pid"
    await_exit
}

# assert_status CODE TARGET [BODY] sends a POST request and writes the response body to ./out.
assert_status() {
    local code
    code=$(curl -s --noproxy '*' -o out -w '%{http_code}' --data-binary "${3:-}" "127.0.0.1:$port$2")
    [ "$code" = "$1" ] || fail_test "$2 returned $code, expected $1; the log contains: $(cat log)"
}

# send_pipelined_requests FILE TARGET... sends the requests on one connection, and writes the
# responses to FILE in the background. Returns after the first response, which proves that the
# server has accepted the connection.
send_pipelined_requests() {
    local socket
    exec {socket}<>"/dev/tcp/127.0.0.1/$port"
    printf 'POST %s HTTP/1.1\r\nContent-Length: 6\r\n\r\nsecret' "${@:2}" >requests
    # printf writes each line separately, and Nagle's algorithm could delay the last ones.
    cat requests >&"$socket"
    cat <&"$socket" >"$1" &
    exec {socket}>&-
    wait_until test -s "$1"
}

test_users_are_per_tenant_and_errors_map_to_status_codes() {
    start_service
    assert_status 200 '/red/register?name=Zo%C3%AB' secret
    assert_status 409 '/red/register?name=Zo%C3%AB' other
    assert_status 200 '/red/login?name=Zo%C3%AB' secret
    assert_status 403 '/red/login?name=Zo%C3%AB' other
    assert_status 404 '/blue/login?name=Zo%C3%AB' secret
    assert_status 404 '/green/login?name=Zo%C3%AB' secret
    assert_status 400 /red/login
    stop_service
}

test_uploads_are_stored_and_checksummed_by_a_subprocess() {
    start_service
    head -c 3000000 /dev/urandom >big
    assert_status 200 '/red/upload?name=a+b' @big
    cmp big 'red/a b'
    assert_status 400 '/red/upload?name=../db'
    for name in {1..20}; do echo "$name" >"red/$name"; done
    assert_status 200 "/red/checksums?$(printf 'name=%s&' {1..20})name=a+b"
    cksum red/* | sort | cmp - <(sort out)
    assert_status 404 '/red/checksums?name=1&name=none'
    assert_status 400 '/red/checksums?name=1&name=../db'
    stop_service
}

test_an_invalid_database_path_fails_at_startup() {
    skip_unless_installed "$service"
    assert_exit_status 1 "$service" --daemon 0 none red 2>log
    assert_contains log 'none: unable to open database file'
}

test_a_daemon_uses_objects_created_before_the_fork() {
    skip_unless_installed "$service"
    skip_unless_installed curl
    touch db
    # ThreadSanitizer does not support creating threads in the child of a multithreaded process.
    if grep -q __tsan_init "$service"; then exit 77; fi
    server_pid=$("$service" --daemon 0 db red 2>log)
    await_port
    assert_status 200 '/red/register?name=ann' secret
    kill -HUP "$server_pid"
    wait_until grep -q '^reload: done' log
    assert_status 200 '/red/login?name=ann' secret
    kill "$server_pid"
    wait_until grep -q '^drain: done' log
    trap - EXIT
}

test_every_accepted_request_gets_200_through_a_reload_and_a_sigterm() {
    start_service
    assert_status 200 '/red/register?name=old' secret
    cp db old-db
    assert_status 200 '/red/register?name=new' secret
    stop_service
    mv db new-db
    mv old-db db
    start_service
    assert_status 404 '/red/login?name=new' secret
    local old_login='/red/login?name=old' new_login='/red/login?name=new' client file
    # cksum blocks on this FIFO, so these requests are in flight during both signals.
    mkfifo red/gate
    send_pipelined_requests replies-blocked "$old_login" '/red/checksums?name=gate' "$new_login" \
        "$new_login"
    for client in {1..4}; do
        send_pipelined_requests "replies-old-$client" "$old_login" "$old_login" "$old_login" \
            "$old_login"
    done

    mv new-db db
    kill -HUP "$server_pid"
    wait_until grep -q '^reload: done' log
    for client in {1..4}; do
        send_pipelined_requests "replies-new-$client" "$new_login" "$new_login" "$new_login" \
            "$new_login"
    done

    kill "$server_pid"
    wait_until grep -q '^stopping' log
    kill -HUP "$server_pid"
    echo open >red/gate
    await_exit
    wait
    assert_contains replies-blocked '^Connection: close'
    for file in replies-*; do
        [ "$(grep -ac '^HTTP/1.1 200 ' "$file")" = 4 ] || fail_test "$file contains: $(cat "$file")"
    done
}

run_cases
