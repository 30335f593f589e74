#!/usr/bin/env bash
# Fails unless each library's version script lists exactly the functions that its headers mark
# EVO_API.
set -euo pipefail
cd "$(dirname "$0")/../.."
export LC_ALL=C

list_declared_functions() {
    cat "$@" | tr '\n' ' ' | grep -oE ' EVO_API [^(;]*\(' |
        sed -nE 's/.*[ *](evo_[a-z0-9_]+)\($/\1/p' | sort
}

list_exported_functions() {
    sed -nE 's/^ *(evo_[a-z0-9_]+);$/\1/p' "$1" | sort
}

status=0

# compare_exports SCRIPT HEADER...
compare_exports() {
    local script=$1 newest_node name
    shift
    newest_node=$(sed -nE 's/^(EVOFFLOAD_[0-9.]+) \{$/\1/p' "$script" | tail -n 1)
    for name in $(comm -23 <(list_declared_functions "$@") <(list_exported_functions "$script")); do
        echo "$script: add the line \"        $name;\" at the end of node $newest_node"
        status=1
    done
    for name in $(comm -13 <(list_declared_functions "$@") <(list_exported_functions "$script")); do
        echo "$script: remove \"$name;\", which is listed twice or is in none of its headers"
        status=1
    done
}

core_headers=()
for header in include/evoffload/*.h; do
    [ "$header" = include/evoffload/http.h ] || core_headers+=("$header")
done
compare_exports src/libevoffload.map "${core_headers[@]}"
compare_exports src/libevoffload_http.map include/evoffload/http.h
exit "$status"
