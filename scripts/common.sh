# shellcheck shell=bash
# Set-up shared by the scripts in this directory and by .ci/run. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cpu_count=$(getconf _NPROCESSORS_ONLN)

exit_with_error() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# Runs a command, and shows its output only if it fails.
run_quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    [ "$status" = 0 ] || printf '%s\n%s: exit status %s\n' "$output" "$*" "$status" >&2
    return "$status"
}

run_as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE... installs Debian packages.
apt_install() {
    if ! command -v apt-get >/dev/null || { [ "$(id -u)" != 0 ] &&
        ! command -v sudo >/dev/null; }; then
        exit_with_error "install these packages first (Debian package names): $*"
    fi
    echo "Installing $*" >&2
    run_quietly run_as_root apt-get update
    run_quietly run_as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=120 "$@"
}

# is_installed REQUIREMENT PACKAGE succeeds if REQUIREMENT is installed. REQUIREMENT is a command, a
# pkg-config module (NAME.pc), a header (NAME.h), or "deb" for the Debian package PACKAGE.
is_installed() {
    local requirement=$1 package=$2
    case $requirement in
    *.pc) pkg-config --exists "${requirement%.pc}" ;;
    *.h | *.hpp) echo "#include <$requirement>" | "${CC:-cc}" -E - ;;
    deb) [ "$(dpkg-query -W -f '${db:Status-Status}' "$package")" = installed ] ;;
    *) command -v "$requirement" ;;
    esac >/dev/null 2>&1
}

# install_missing REQUIREMENT[=PACKAGE]... installs PACKAGE for each missing REQUIREMENT. PACKAGE
# defaults to REQUIREMENT.
install_missing() {
    local pair missing=()
    for pair in "$@"; do
        is_installed "${pair%%=*}" "${pair#*=}" || missing+=("${pair#*=}")
    done
    [ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
}

LIBRARY_DEPENDENCIES=(cc=gcc stdio.h=libc6-dev make autoconf automake libtoolize=libtool pkg-config
    libevent_core.pc=libevent-dev)
# shellcheck disable=SC2034 # Used by the scripts that source this file.
TEST_DEPENDENCIES=("${LIBRARY_DEPENDENCIES[@]}" cunit.pc=libcunit1-dev sqlite3.pc=libsqlite3-dev
    zlib.pc=zlib1g-dev libevent_openssl.pc=libevent-dev openssl.pc=libssl-dev curl
    libuv.pc=libuv1-dev)
[ "$(uname)" != Linux ] || TEST_DEPENDENCIES+=(libseccomp.pc=libseccomp-dev)
# shellcheck disable=SC2034
LINT_DEPENDENCIES=(gcc g++ clang clang-format clang-tidy shellcheck python3 mypy black
    libuv.pc=libuv1-dev)

# Prints the source directory, relative to a build directory. A checkout that is configured in place
# cannot be used for an out-of-tree build, so in that case this creates a clean copy with the same
# modification times.
get_source_directory() {
    if [ -f "$root/config.status" ]; then
        mkdir -p "$root/build"
        run_quietly make -C "$root" distdir distdir=build/source && echo ../source
    else
        echo ../..
    fi
}

# configure_build NAME [ARGUMENT...] configures build/NAME, unless it is already configured with the
# same arguments.
configure_build() {
    local dir=$root/build/$1 configuration source
    shift
    source=$(get_source_directory) || return
    # configure disables features whose optional dependency is missing, so rerun it when these
    # versions change.
    configuration="$source $* $(pkg-config --modversion cunit sqlite3 zlib libevent_openssl openssl libseccomp 2>&1 || true)"
    if [ -f "$dir/Makefile" ] &&
        [ "$(cat "$dir/configuration" 2>/dev/null)" = "$configuration" ]; then
        return
    fi
    echo "Configuring ${dir#"$root"/}" >&2
    [ -f "$root/configure" ] || (cd "$root" && run_quietly autoreconf --install) || return
    rm -rf "$dir"
    mkdir -p "$dir"
    (cd "$dir" && run_quietly "$source/configure" --disable-man "$@") || return
    echo "$configuration" >"$dir/configuration"
}

# The build that scripts/demo, scripts/test and scripts/lint share.
configure_plain() {
    configure_build plain --disable-shared
}

# run_make NAME [ARGUMENT...] runs make in build/NAME.
run_make() {
    local dir=$root/build/$1
    shift
    make -C "$dir" --no-print-directory -s -j"$cpu_count" "$@"
}

# expand_make_expression NAME TEXT prints make's expansion of TEXT in build/NAME.
expand_make_expression() {
    run_make "$1" --eval="value: ; @echo $2" value
}

# compile_amalgamation NAME COMPILER compiles the full and the small amalgamation in build/NAME,
# without any flag from configure.
compile_amalgamation() {
    local pair
    run_make "$1" amalgamation
    for pair in "$root/build/$1"/amalgamation{,/small}; do
        $2 -c -O0 -g0 -Wall -Werror -DEVO_WITH_HTTP -o "$pair/evoffload.o" "$pair/evoffload.c"
    done
}

# Counts the tests in the output of `make check-verbose`, which is on stdin: each CUnit test, and
# each other program or script as one. Fails unless some passed and none failed.
summarize_results() {
    awk '$1 == "tests" && NF == 6 && $2 ~ /^[0-9]+$/ { passed += $4; failed += $5; skipped += $6
             has_summary = 1; summary_failures = $5 }
         /^PASS .*\(exit status: 0\)$/ { passed += !has_summary }
         /(FAIL|ERROR|XPASS) .*\(exit status: [0-9]+\)$/ { failed += !summary_failures }
         /^SKIP .*\(exit status: 77\)$/ { skipped++ }
         /\(exit status: [0-9]+\)$/ { has_summary = summary_failures = 0 }
         END { printf "%d passed, %d failed%s\n", passed, failed, skipped ? ", " skipped " skipped" : ""
               exit !(passed && !failed) }'
}

# Prints the last lines of output of each test, program or stage that failed. The input is that of
# summarize_results.
print_failures() {
    awk -v max_lines=12 '{ lines[count++] = $0 }
         /FAILED$|^SUMMARY: .*Sanitizer|(FAIL|ERROR|XPASS) .*\(exit status: [0-9]+\)$/ {
             for (i = count > max_lines ? count - max_lines : 0; i < count; i++) print lines[i]
             count = 0 }
         /(passed|skipped|\(exit status: [0-9]+\))$|^Elapsed time/ { count = 0 }'
}

# run_suite NAME [MAKE ARGUMENT...] builds and runs the tests in build/NAME.
run_suite() {
    local log=$root/build/$1/suite.out status=0
    run_make "$@" check-verbose 2>&1 | tee "$log" || status=$?
    summarize_results <"$log" && return "$status"
}

# has_coroutines COMPILER succeeds if COMPILER supports C++20 coroutines.
has_coroutines() {
    printf '#include <coroutine>\nstatic_assert(__cpp_impl_coroutine > 0);\n' |
        "$1" -x c++ -std=c++20 -fsyntax-only - 2>/dev/null
}
