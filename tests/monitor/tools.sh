#!/usr/bin/env bash
# Checks the monitoring output with promtool, addr2line and readelf, and compares it with
# docs/operations.md. Run from the build directory.
set -euo pipefail
script_directory=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/support/cases.sh
. "$script_directory/../support/cases.sh"
build_directory=$PWD
sample_app=$build_directory/tests/monitor/sample_app
manual=$script_directory/../../docs/operations.md
export LC_ALL=C

# Prints the sorted names in the first column of the table under heading $1 of the manual.
list_documented_names() {
    sed -n "/^## $1/,/^## /p" "$manual" | grep '^| `' | cut -d '|' -f 2 | grep -oE '\w+' | sort
}

write_metrics_with_special_names() {
    local byte names=(disk disk 'two words' 'été' '磁盘' 'a"} 1' $'a"} 1\nforged 1\n#' "\\" '%s%n'
        $'\xed\xa0\x80' $'\xc0\xa2' $'\xf4\x90\x80\x80' $'x\xff' $'x\xfe' "$(printf '"%.0s' {1..63})")
    for byte in {1..255..5}; do
        names+=("$(printf '%b' "\\0$(printf '%o' "$byte")").")
    done
    "$sample_app" metrics "${names[@]}" >scrape
}

test_promtool_accepts_metrics_with_special_pool_names() {
    skip_unless_installed promtool
    write_metrics_with_special_names
    promtool check metrics <scrape
    sed 's/été/\xff/' scrape >invalid_scrape
    assert_exit_status 1 promtool check metrics <invalid_scrape 2>log
}

test_pool_names_cannot_inject_or_duplicate_a_series() {
    write_metrics_with_special_names
    assert_contains scrape '^evoffload_pool_threads\{pool="été",id="4"\} 1$'
    assert_exit_status 1 grep -Eav '^(# (HELP|TYPE) )?evoffload_' scrape
    [ -z "$(grep -av '^#' scrape | sed 's/ [^ ]*$//' | sort | uniq -d)" ]
}

test_the_manual_lists_every_metric() {
    "$sample_app" metrics disk | sed -n 's/^# TYPE evoffload_\([a-z_]*\) .*/\1/p' | sort >actual_names
    list_documented_names Metrics | diff - actual_names
}

test_promtool_accepts_the_alerts_in_the_manual() {
    skip_unless_installed promtool
    awk '/^```/ { inside = /yaml/; next } inside' "$manual" >rules.yml
    promtool check rules rules.yml >log
    assert_contains log 'SUCCESS: [1-9]'
    "$sample_app" metrics disk >scrape
    local name
    while read -r name; do
        assert_contains scrape "^$name\{"
    done < <(grep -oE 'evoffload_\w+' rules.yml)
}

test_addr2line_resolves_an_address_from_the_dump() {
    "$sample_app" dump disk >report
    addr2line -f -e "$sample_app" "$(sed -n 's/^  running callback sample_app+//p' report)" >function
    assert_contains function '^write_if_last$'
}

test_usdt_probes_match_the_manual() {
    grep -q '^#define HAVE_SYS_SDT_H' "$build_directory/config.h" || exit 77
    readelf --notes "$sample_app" | grep -A 1 'Provider: evoffload$' | sed -n 's/ *Name: //p' |
        sort -u >probes
    [ -s probes ]
    list_documented_names Tracing | diff - probes
}

run_cases
