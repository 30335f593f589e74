#!/usr/bin/env bash
# Compares the checksum example with cksum. Run from the build directory.
set -euo pipefail
# shellcheck source=tests/support/cases.sh
. "$(dirname "$0")/../support/cases.sh"
checksum=$PWD/examples/checksum/checksum
export LC_ALL=C

compare_with_cksum() {
    find -H "$1" -type f -exec cksum {} + | sort >expected
    "$checksum" --inline "$1" 2>inline.report | sort | cmp - expected
    "$checksum" "$1" 2>report | sort | cmp - expected
}

test_checksums_match_at_block_and_length_boundaries() {
    mkdir tree
    seq 40000 | gzip -1 >random_data
    for size in 0 1 255 256 257 65535 65536 65537; do
        head -c "$size" random_data >"tree/$size"
    done
    truncate -s $((1 << 24)) tree/sparse
    compare_with_cksum tree
    assert_contains report '^offloaded +worst timer lateness +[0-9.]+ ms +9 files, 17\.0 MB'
    assert_contains inline.report '^inline +worst timer lateness +[0-9.]+ ms +9 files, 17\.0 MB'
}

test_file_names_may_contain_special_characters() {
    local name
    for name in 'two words' $'new\nline' 'back\slash' -dash .hidden ... 'été' $'\xff\xfe' '%s%n' \
        '"q"' '*' "$(printf '%0255d' 0)"; do
        mkdir -p "tree/$name"
        printf '%s' "$name" >"tree/$name/$name"
    done
    compare_with_cksum tree
    assert_contains report ' 12 files'
    compare_with_cksum tree/
    compare_with_cksum 'tree/two words/two words'
}

test_symlinks_and_fifos_are_skipped_but_the_root_may_be_a_symlink() {
    mkdir -p tree/empty
    echo text >tree/file
    ln -s file tree/link
    ln -s . tree/cycle
    ln -s nowhere tree/dangling
    mkfifo tree/fifo
    ln -s tree root
    compare_with_cksum root
    assert_contains report ' 1 files'
    compare_with_cksum tree/empty
    assert_contains report ' 0 files'
}

test_a_directory_larger_than_the_queue_pauses_submission_and_omits_no_file() {
    mkdir tree
    (cd tree && seq 2000 | xargs truncate -s 16K)
    compare_with_cksum tree
    assert_contains report ' 2000 files, .* [1-9][0-9]* pauses'
}

test_a_failed_path_is_reported_and_other_files_are_checksummed() {
    # A path longer than PATH_MAX fails for root too.
    mkdir -p "tree/$(printf '%0250d/' {1..17})"
    echo text >tree/file
    assert_exit_status 1 "$checksum" tree >sums 2>report
    assert_contains report 'checksum: tree/0.*: File ?name too long'
    cksum tree/file | cmp - sums
}

test_bad_arguments_and_a_full_disk_are_errors() {
    assert_exit_status 2 "$checksum" 2>report
    assert_contains report '^usage'
    assert_exit_status 1 "$checksum" $'no\e[2Jwhere' 2>report
    assert_contains report '^checksum: no\?\[2Jwhere: No such file'
    assert_exit_status 1 "$checksum" report 2>full >/dev/full
    assert_contains full 'standard output: No space'
}

test_progress_shows_on_a_terminal_only() {
    mkdir tree
    echo text >tree/file
    CHECKSUM=$checksum script -qec "\"\$CHECKSUM\" tree >sums" /dev/null >screen </dev/null
    assert_contains screen '[0-9]+ files, [0-9.]+ MB, [0-9]+ remaining'
    "$checksum" tree >sums 2>report
    assert_exit_status 1 grep -Eq $'remaining|\e' report
}

run_cases
