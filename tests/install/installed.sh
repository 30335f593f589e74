#!/usr/bin/env bash
# Uses an installed libevoffload from outside the checkout. `make installcheck` runs it.
#
#   installed.sh DESTDIR LIBDIR INCLUDEDIR [MAN3DIR]
set -euo pipefail
script_directory=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/support/cases.sh
. "$script_directory/../support/cases.sh"

destdir=$1 libdir=$1$2 headers=$1$3/evoffload man3dir=${4:+$1$4}
read -ra cc <<<"${CC:-cc}"
read -ra cxx <<<"${CXX:-c++}"
export PKG_CONFIG_PATH=$libdir/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
export LD_LIBRARY_PATH=$libdir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LC_ALL=C
[ -z "$destdir" ] || export PKG_CONFIG_SYSROOT_DIR=$destdir
unset MAKEFLAGS

# build_and_run shared|static COMPILER... builds both programs with pkg-config's flags alone.
build_and_run() {
    local linkage=$1 name flags
    shift
    [ "$linkage" = shared ] || [ -f "$libdir/libevoffload.a" ] || exit 77
    for name in core:libevoffload http:libevoffload_http; do
        cp "$script_directory/${name%:*}.c" user.c
        if [ "$linkage" = static ]; then
            read -ra flags <<<"-static $(pkg-config --static --cflags --libs "${name#*:}")"
        else
            read -ra flags <<<"$(pkg-config --cflags --libs "${name#*:}")"
        fi
        "$@" -Wall -Wextra -Wpedantic -Werror user.c "${flags[@]}" -o user 2>log ||
            fail_test "$(cat log)"
        [ "$(./user)" = 42 ]
        readelf -d user >dynamic
        if [ "$linkage" = static ]; then
            assert_exit_status 1 grep -q NEEDED dynamic
        else
            assert_contains dynamic "NEEDED.*\[${name#*:}\.so\.2\]"
        fi
    done
}

test_c99_links_shared() {
    build_and_run shared "${cc[@]}" -std=c99
}

test_c99_links_static() {
    build_and_run static "${cc[@]}" -std=c99
}

test_cxx_links_shared() {
    skip_unless_installed "${cxx[0]}"
    build_and_run shared "${cxx[@]}" -x c++
}

test_cxx_links_static() {
    skip_unless_installed "${cxx[0]}"
    build_and_run static "${cxx[@]}" -x c++
}

test_the_cxx17_header_runs_a_chain() {
    skip_unless_installed "${cxx[0]}"
    "${cxx[@]}" -std=c++17 -fsyntax-only -x c++ - <<<'#include <optional>' || exit 77
    local flags
    read -ra flags <<<"$(pkg-config --cflags --libs libevoffload)"
    "${cxx[@]}" -std=c++17 -Wall -Wextra -Werror "$script_directory/chain.cpp" "${flags[@]}" -o \
        chain
    [ "$(./chain)" = 42 ]
}

test_the_cxx20_header_runs_a_coroutine() {
    skip_unless_installed "${cxx[0]}"
    "${cxx[@]}" -std=c++20 -fsyntax-only -x c++ - <<<'#include <coroutine>' || exit 77
    local flags
    read -ra flags <<<"$(pkg-config --cflags --libs libevoffload)"
    "${cxx[@]}" -std=c++20 -Wall -Wextra -Werror "$script_directory/coroutine.cpp" "${flags[@]}" \
        -o coroutine
    [ "$(./coroutine)" = 42 ]
}

test_an_unused_future_causes_a_compiler_warning() {
    local flags
    read -ra flags <<<"$(pkg-config --cflags libevoffload)"
    echo '#include <evoffload/future.h>
          void drop(evo_bridge *bridge) { evo_all(bridge, 0, 0); }' >drop.c
    "${cc[@]}" -c drop.c "${flags[@]}" 2>log
    assert_contains log unused-result
}

# Configures a project against a copy of the installation, in a directory with a space in its name.
configure_with_relocated_copy() {
    local relocated_prefix="$PWD/moved here"
    if [ ! -d "$relocated_prefix" ]; then
        mkdir -p "$relocated_prefix$libdir/cmake" "$relocated_prefix$headers"
        cp -RP "$libdir"/libevoffload* "$relocated_prefix$libdir"
        cp -R "$libdir/cmake/evoffload" "$relocated_prefix$libdir/cmake"
        cp "$headers"/* "$relocated_prefix$headers"
        cp "$script_directory"/{CMakeLists.txt,core.c,http.c} .
    fi
    cmake -S . -B build -Devoffload_DIR="$relocated_prefix$libdir/cmake/evoffload" "$@" >log 2>&1
}

build_and_run_with_cmake() {
    skip_unless_installed cmake
    configure_with_relocated_copy "$@" || fail_test "$(cat log)"
    cmake --build build -- VERBOSE=1 >log 2>&1 || fail_test "$(cat log)"
    assert_contains log "moved here$libdir/libevoffload_http"
    assert_contains log "moved here${headers%/evoffload}"
    unset LD_LIBRARY_PATH
    [ "$(build/core) $(build/http)" = "42 42" ]
    readelf -d build/http >dynamic
}

test_cmake_links_relocated_shared_libraries() {
    build_and_run_with_cmake
    assert_contains dynamic 'NEEDED.*libevoffload_http'
}

test_cmake_links_the_static_libraries() {
    [ -f "$libdir/libevoffload.a" ] || exit 77
    build_and_run_with_cmake -Devoffload_USE_STATIC_LIBS=ON
    assert_exit_status 1 grep -q 'NEEDED.*libevoffload' dynamic
}

test_cmake_accepts_only_a_compatible_version() {
    skip_unless_installed cmake
    local requested_version
    for requested_version in 0.1 "$(pkg-config --modversion libevoffload);EXACT"; do
        configure_with_relocated_copy -DREQUESTED_VERSION="$requested_version" ||
            fail_test "$(cat log)"
    done
    for requested_version in 0.999 '0.1;EXACT'; do
        assert_exit_status 1 configure_with_relocated_copy -DREQUESTED_VERSION="$requested_version"
        assert_contains log 'considered but not accepted'
    done
}

test_each_header_compiles_alone() {
    local flags
    read -ra flags <<<"$(pkg-config --cflags libevoffload_http)"
    "${cc[@]}" -fsyntax-only "${flags[@]}" -x c "$headers"/*.h
}

list_declared_functions() {
    cat "$@" | tr '\n' ' ' | grep -oE ' EVO_API [^(;]*\(' | grep -oE 'evo_\w+\($' | tr -d '(' | sort
}

assert_exports() {
    list_declared_functions "${@:2}" >declared
    nm -D --defined-only "$libdir/$1.so" | awk '$2 != "A" { print $3 }' >versioned
    assert_exit_status 1 grep -v '@@EVOFFLOAD_' versioned
    sed 's/@.*//' versioned | sort | diff declared -
}

test_the_exports_are_the_declared_functions_and_are_versioned() {
    local header core_headers=()
    for header in "$headers"/*.h; do
        [ "$header" = "$headers/http.h" ] || core_headers+=("$header")
    done
    assert_exports libevoffload "${core_headers[@]}"
    assert_exports libevoffload_http "$headers/http.h"
}

test_the_static_libraries_define_only_evo_names() {
    [ -f "$libdir/libevoffload.a" ] || exit 77
    nm -g --defined-only "$libdir"/libevoffload{,_http}.a | awk 'NF == 3 { print $3 }' >names
    assert_contains names '^evo_offload$'
    assert_exit_status 1 grep -Ev '^(evo_|_\.stapsdt\.base$)' names
}

test_the_core_needs_only_libevent_core_and_libc() {
    readelf -d "$libdir/libevoffload.so" | grep NEEDED >needed
    assert_contains needed libevent_core
    assert_exit_status 1 grep -Ev '\[(libevent_core-|lib(c|m|dl|pthread|rt)\.so|ld-)' needed
}

test_a_worker_survives_dlclose() {
    "${cc[@]}" -I"$headers/.." "$script_directory/unload.c" -o unload -pthread -ldl
    timeout 60 ./unload
}

test_every_function_has_a_man_page() {
    [ -n "$man3dir" ] || exit 77
    local name
    for name in evoffload $(list_declared_functions "$headers"/*.h); do
        [ -s "$man3dir/$name.3" ] || [ -s "$man3dir/$name.3.gz" ] ||
            fail_test "no man page for $name"
    done
}

run_cases
