# shellcheck shell=bash
# Libraries for other targets, from Debian's packages. They are unpacked in the build directory, so
# the host's installed packages do not change. Source this file after common.sh.

# run_apt_get DIR ARGUMENT... runs apt-get with its lists and downloads in DIR.
run_apt_get() {
    local dir=$1
    shift
    mkdir -p "$dir/lists/partial"
    (cd "$dir" && run_quietly apt-get -o Dir::Cache="$dir" -o Dir::State::Lists="$dir/lists" \
        -o Dir::State::status=/dev/null "$@")
}

# use_debian_libraries ARCHITECTURE MULTIARCH points pkg-config at libevent and CUnit for that
# architecture, and sets $library_directory to their directory.
use_debian_libraries() {
    local sysroot=${root:?}/build/sysroots/$1 package
    local options=(-o APT::Architecture="$1" -o APT::Architectures="$1")
    library_directory=$sysroot/usr/lib/$2
    if [ ! -f "$sysroot/complete" ]; then
        run_apt_get "$sysroot" "${options[@]}" update
        run_apt_get "$sysroot" "${options[@]}" download libevent-dev \
            '^libevent-(core-|extra-)?2\.1-7' \
            libcunit1{,-dev}
        for package in "$sysroot"/*.deb; do dpkg-deb --extract "$package" "$sysroot"; done
        touch "$sysroot/complete"
    fi
    export PKG_CONFIG_LIBDIR=$library_directory/pkgconfig PKG_CONFIG_SYSROOT_DIR=$sysroot
}

# unpack_debian_sources DIR PACKAGE... downloads source packages from the host's mirrors.
unpack_debian_sources() {
    local dir=$1 options=(-o Dir::Etc::SourceList="$1/sources.list" -o Dir::Etc::SourceParts=-)
    shift
    run_apt_get "$dir" update
    # shellcheck disable=SC2016 # apt expands these.
    apt-get -o Dir::State::Lists="$dir/lists" indextargets 'Origin: Debian' 'Identifier: Packages' \
        --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' | sort -u >"$dir/sources.list"
    run_apt_get "$dir" "${options[@]}" update
    run_apt_get "$dir" "${options[@]}" source "$@"
}

build_musl_libraries() {
    local sysroot=$1 directory
    rm -rf "$sysroot"
    unpack_debian_sources "$sysroot/src" libevent cunit
    cd "$sysroot"/src/libevent-*/ || return
    run_quietly autoreconf --install --force
    run_quietly ./configure CC=musl-gcc CFLAGS=-O0 --prefix="$sysroot" --disable-static \
        --disable-openssl --disable-samples --disable-libevent-regress --disable-dependency-tracking
    run_quietly make -j"${cpu_count:?}" install

    # Only the tests have the kernel's headers in their include path.
    mkdir "$sysroot/tests"
    for directory in CUnit linux asm-generic "$(cc -print-multiarch)/asm"; do
        ln -s "/usr/include/$directory" "$sysroot/tests"
    done
    cd "$sysroot"/src/cunit-*/CUnit/Sources || return
    run_quietly musl-gcc -shared -fPIC -I"$sysroot/tests/CUnit" -o "$sysroot/lib/libcunit.so" \
        Framework/*.c Basic/Basic.c
    touch "$sysroot/complete"
}

# Points configure at libevent and CUnit, built for musl.
use_musl_libraries() {
    local sysroot=$root/build/sysroots/musl
    [ -f "$sysroot/complete" ] || (build_musl_libraries "$sysroot")
    export PKG_CONFIG_LIBDIR=$sysroot/lib/pkgconfig
    export CUNIT_CFLAGS=-I$sysroot/tests CUNIT_LIBS="-L$sysroot/lib -lcunit"
}
