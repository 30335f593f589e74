#!/bin/sh
# Usage: guard-loop-io.sh OBJCOPY INPUT OUTPUT
# Copies the archive or object file INPUT to OUTPUT, and redirects its file-system calls to the
# functions of loop_io_guard.c.
set -eu
objcopy=$1 input=$2 output=$3
names=$(sed -n -e 's/^GUARD(\([a-z0-9]*\),.*/\1/p' -e 's/.* guarded_\([a-z0-9]*\)(.*/\1/p' \
    "$(dirname "$0")/loop_io_guard.c")

# The linker would prefer link-time optimization data, in which objcopy renames nothing.
"$objcopy" --remove-section='.gnu.lto_*' --redefine-sym preadv64v2=guarded_preadv2 \
    "$input" "$output.tmp"
# libc's headers rename functions for large files, 64-bit time and _FORTIFY_SOURCE. Each form needs
# its own pass, because objcopy rejects two renames with the same target.
for form in @ @64 __@_time64 __@64_time64 __@_chk __@64_chk __@_2 __@64_2; do
    set --
    for name in $names; do
        set -- "$@" --redefine-sym "${form%@*}$name${form#*@}=guarded_$name"
    done
    "$objcopy" "$@" "$output.tmp"
done
mv "$output.tmp" "$output"
