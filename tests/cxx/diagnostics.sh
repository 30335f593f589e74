#!/usr/bin/env bash
# Checks the compile-time errors of the C++ headers. EVO_TEST_CXX is the compiler's command line.
# shellcheck source=tests/support/cases.sh
. "$(dirname "$0")/../support/cases.sh"

include_directory=$(cd "$(dirname "$0")/../../include" && pwd)
read -ra compiler <<<"${EVO_TEST_CXX:-c++}"

test_a_task_that_would_never_start_does_not_compile() {
    cat >source.cpp <<'EOF'
#include <evoffload/coroutine.hpp>
evo::task<> run_coroutine();
void start_chains(evo_bridge *bridge)
{
    evo::begin_chain(bridge).then_loop([] { return run_coroutine(); });
    evo::begin_chain(bridge).finally([](int) { return run_coroutine(); });
    evo::post(bridge, [] { return run_coroutine(); });
}
EOF
    assert_exit_status 1 "${compiler[@]}" -std=c++20 -fsyntax-only -I"$include_directory" \
        source.cpp 2>log
    grep -E 'error.*would never start' log >errors
    [ "$(wc -l <errors)" = 3 ] || fail_test "expected 3 errors; the log contains: $(cat log)"
}

run_cases
