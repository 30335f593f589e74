#!/usr/bin/env bash
# Tests the file server's command line, with curl as the client. Run from the build directory.
set -euo pipefail
# shellcheck source=tests/support/cases.sh
. "$(dirname "$0")/../support/cases.sh"
server=$PWD/examples/evo-fileserver

# Serves the current directory until the test ends, and sets `url`.
start_server() {
    mkfifo stdout_fifo
    "$server" --root . --port 0 "$@" >stdout_fifo &
    # shellcheck disable=SC2064 # $! must be expanded when the trap is set.
    trap "kill $!; wait $!" EXIT
    read -r _ _ url <stdout_fifo
}

fetch_url() {
    curl --silent --show-error --fail --noproxy '*' "$@"
}

# check_failure STATUS MESSAGE ARGUMENT...
check_failure() {
    assert_exit_status "$1" "$server" "${@:3}" 2>message
    assert_contains message "$2"
}

test_help_lists_every_option() {
    "$server" --help >help
    for option in root port bind dotfiles metrics sendfile loops threads queue timeout idle-timeout drain-timeout \
        max-connections max-header-size version; do
        assert_contains help "--$option\b"
    done
    "$server" --version >version
    assert_contains version '^evo-fileserver [0-9]'
}

test_invalid_arguments_are_reported() {
    touch file
    check_failure 2 '--root is required'
    check_failure 2 '--root requires a value' --root
    check_failure 2 "unknown option '--prot'" --root . --prot 80
    check_failure 2 "unexpected argument 'extra'" --root . extra
    check_failure 2 "--port takes .* not '65536'" --root . --port 65536
    check_failure 2 "--loops takes .* not '0'" --root . --loops 0
    check_failure 2 "--timeout takes .* not 'nan'" --root . --timeout nan
    check_failure 1 "cannot serve 'missing': No such file" --root missing
    check_failure 1 "cannot serve 'file': Not a directory" --root file
}

test_default_address_is_loopback() {
    skip_unless_installed curl
    start_server
    [[ $url == http://127.0.0.1:* ]] || fail_test "listening on $url"
    [ "$(fetch_url "$url-/health")" = ok ]
}

test_bind_chooses_the_address() {
    skip_unless_installed curl
    start_server --bind 127.0.0.2
    [[ $url == http://127.0.0.2:* ]] || fail_test "listening on $url"
    [ "$(fetch_url "$url-/health")" = ok ]
}

test_port_in_use_is_an_error() {
    start_server --loops 2
    port=${url##*:}
    check_failure 1 'cannot listen on .*in use' --root . --loops 2 --port "${port%/}"
}

test_curl_resumes_a_download() {
    skip_unless_installed curl
    seq 100000 >'a file'
    head -c 1234 'a file' >copy
    start_server
    fetch_url --continue-at - --output copy "${url}a%20file"
    cmp copy 'a file'
}

test_promtool_accepts_the_metrics() {
    skip_unless_installed curl
    skip_unless_installed promtool
    start_server --loops 2 --metrics
    fetch_url "$url-/metrics" | promtool check metrics
}

run_cases
