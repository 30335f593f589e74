# shellcheck shell=bash
# A harness for tests in bash. Source it, define functions named test_*, and call run_cases. Each
# test runs in its own empty directory, and fails at its first failing command.

fail_test() {
    echo "$*" >&2
    exit 1
}

# Skips the test unless the command is installed.
skip_unless_installed() {
    command -v "$1" >/dev/null || exit 77
}

# assert_contains FILE PATTERN
assert_contains() {
    grep -Eaq -- "$2" "$1" || fail_test "no /$2/ in $1, which contains: $(cat "$1")"
}

# assert_exit_status STATUS COMMAND...
assert_exit_status() {
    local status=0
    "${@:2}" || status=$?
    [ "$status" = "$1" ] || fail_test "exit status $status, not $1: ${*:2}"
}

# Polls a command for up to 60 s until it succeeds. On timeout, fails and prints the file "log".
wait_until() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        [ "$SECONDS" -lt "$deadline" ] ||
            fail_test "timed out waiting for: $*; the log contains: $(cat log)"
        sleep 0.01
    done
}

scratch_directory=$(mktemp -d)
trap 'chmod -R u+rwX "$scratch_directory"; rm -rf "$scratch_directory"' EXIT

run_cases() {
    local name status total_count=0 failed_count=0 skipped_count=0
    for name in $(compgen -A function test_); do
        mkdir "$scratch_directory/$name"
        set +e
        (
            set -euo pipefail
            cd "$scratch_directory/$name"
            "$name"
        )
        status=$?
        set -e
        total_count=$((total_count + 1))
        if [ "$status" = 0 ]; then
            echo "  Test: ${name#test_} ...passed"
        elif [ "$status" = 77 ]; then
            echo "  Test: ${name#test_} ...skipped"
            skipped_count=$((skipped_count + 1))
        else
            echo "  Test: ${name#test_} ...FAILED"
            failed_count=$((failed_count + 1))
        fi
    done
    # The same summary as CUnit's.
    printf 'Run Summary:    Type  Total    Ran Passed Failed Inactive\n'
    printf '%20s %6d %6d %6d %6d %8d\n' tests "$total_count" "$((total_count - skipped_count))" \
        "$((total_count - skipped_count - failed_count))" "$failed_count" "$skipped_count"
    [ "$total_count" != 0 ] && [ "$failed_count" = 0 ]
}
