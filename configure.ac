AC_PREREQ([2.69])
AC_INIT([libevoffload], [0.3.0])
AC_CONFIG_SRCDIR([include/evoffload/evoffload.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
# The C++ test links the library, so it needs the same sanitizer or word size.
: "${CXXFLAGS=$CFLAGS}"
AC_PROG_CXX
AM_PROG_AR
LT_INIT
AM_CONDITIONAL([WITH_SHARED], [test "$enable_shared" = yes])
PKG_PROG_PKG_CONFIG

# The HTTP tests fail on 2.1.8.
PKG_CHECK_MODULES([EVENT], [libevent_core >= 2.1.10])
PKG_CHECK_MODULES([EVENT_EXTRA], [libevent_extra >= 2.1.10])
PKG_CHECK_MODULES([CUNIT], [cunit], [have_cunit=yes], [have_cunit=no])
AM_CONDITIONAL([HAVE_CUNIT], [test "$have_cunit" = yes])
PKG_CHECK_MODULES([TLS], [libevent_openssl openssl >= 1.1.1], [have_tls=yes], [have_tls=no])
AM_CONDITIONAL([HAVE_TLS], [test "$have_tls" = yes])
PKG_CHECK_MODULES([SECCOMP], [libseccomp], [have_seccomp=yes], [have_seccomp=no])
AM_CONDITIONAL([HAVE_SECCOMP], [test "$have_seccomp" = yes])
PKG_CHECK_MODULES([SQLITE], [sqlite3], [have_sqlite=yes], [have_sqlite=no])
AM_CONDITIONAL([HAVE_SQLITE], [test "$have_sqlite" = yes])
PKG_CHECK_MODULES([ZLIB], [zlib], [have_zlib=yes], [have_zlib=no])
AM_CONDITIONAL([HAVE_ZLIB], [test "$have_zlib" = yes])

dnl EVO_CHECK_CXX(STANDARD, CONDITIONAL, HEADER, STATEMENTS)
AC_DEFUN([EVO_CHECK_CXX], [
  AC_MSG_CHECKING([whether $CXX supports $1 with <$3>])
  AC_LANG_PUSH([C++])
  saved_CXXFLAGS=$CXXFLAGS
  CXXFLAGS="-std=$1 $CXXFLAGS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$3>]], [[$4]])],
    [standard_supported=yes], [standard_supported=no])
  CXXFLAGS=$saved_CXXFLAGS
  AC_LANG_POP([C++])
  AC_MSG_RESULT([$standard_supported])
  AM_CONDITIONAL([$2], [test "$standard_supported" = yes])])
# The C++ headers are always installed. These checks select their tests and their benchmark.
EVO_CHECK_CXX([c++17], [HAVE_CXX17], [functional],
              [static_assert(std::is_invocable_v<void()>); throw 0;])
EVO_CHECK_CXX([c++20], [HAVE_CXX20], [coroutine],
              [static_assert(__cpp_impl_coroutine > 0); throw std::suspend_always();])

# src/os detects the system with preprocessor macros, so only linking needs checks here.
AC_ARG_ENABLE([linux-extras],
  [AS_HELP_STRING([--disable-linux-extras], [for testing: use only the calls that other systems have])])
AS_IF([test "$enable_linux_extras" = no], [AC_SUBST([EXTRAS_CPPFLAGS], [-DEVO_NO_LINUX_EXTRAS])],
      [AC_CHECK_HEADERS([sys/sdt.h])]) # Tells the tests whether to expect probes.
AC_SEARCH_LIBS([getaddrinfo], [socket])
AC_MSG_CHECKING([whether 64-bit atomics need libatomic])
AC_LINK_IFELSE([AC_LANG_PROGRAM([[_Atomic long long count;]], [[return ++count == 0;]])],
  [AC_MSG_RESULT([no])], [AC_MSG_RESULT([yes]); LIBS="$LIBS -latomic"])

dnl EVO_CHECK_LINKER_FLAG(FLAG, CONDITIONAL)
AC_DEFUN([EVO_CHECK_LINKER_FLAG], [
  AC_MSG_CHECKING([whether the linker accepts $1])
  saved_LDFLAGS=$LDFLAGS
  LDFLAGS="$LDFLAGS $1"
  echo 'TEST { global: main; };' >conftest.map
  AC_LINK_IFELSE([AC_LANG_PROGRAM], [flag_supported=yes], [flag_supported=no])
  rm -f conftest.map
  LDFLAGS=$saved_LDFLAGS
  AC_MSG_RESULT([$flag_supported])
  AM_CONDITIONAL([$2], [test "$flag_supported" = yes])])
EVO_CHECK_LINKER_FLAG([-Wl,-z,nodelete], [HAVE_NODELETE])
EVO_CHECK_LINKER_FLAG([-Wl,--version-script=conftest.map], [HAVE_VERSION_SCRIPT])

# A release tarball contains pregenerated man pages.
AC_ARG_ENABLE([man], [AS_HELP_STRING([--disable-man], [do not generate or install the man pages])])
AM_CONDITIONAL([WITH_MAN], [test "$enable_man" != no])
AC_ARG_VAR([PYTHON], [Python 3.9 or later, which generates the man pages in a git checkout])
AC_CHECK_PROGS([PYTHON], [python3], [false])
AS_IF([test "$enable_man" != no && test ! -d "$srcdir/docs/man" && test "$PYTHON" = false],
      [AC_MSG_ERROR([the man pages need python3: install it, or pass --disable-man])])

m4_include([bench/peers.m4])

AC_CONFIG_FILES([Makefile libevoffload.pc libevoffload_http.pc])
AC_OUTPUT
AS_IF([test "$have_cunit" = no],
      [AC_MSG_WARN([CUnit is missing, so "make check" will test only the examples])])
