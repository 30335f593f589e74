dnl `make bench` compares against libuv and libdispatch, if they are installed.

AC_ARG_WITH([libuv], [AS_HELP_STRING([--with-libuv=PREFIX], [benchmark against the libuv in PREFIX])])
AS_CASE([$with_libuv],
  [no], [have_libuv=no],
  [yes|""], [PKG_CHECK_MODULES([LIBUV], [libuv], [have_libuv=yes], [have_libuv=no])],
  [AS_IF([test -f "$with_libuv/include/uv.h"], [],
     [AC_MSG_ERROR([--with-libuv: $with_libuv/include/uv.h does not exist])])
   LIBUV_CFLAGS="-I$with_libuv/include"
   LIBUV_LIBS="-L$with_libuv/lib -R$with_libuv/lib -luv"
   have_libuv=yes])
AM_CONDITIONAL([HAVE_LIBUV], [test "$have_libuv" = yes])

AC_ARG_WITH([libdispatch],
  [AS_HELP_STRING([--with-libdispatch=PREFIX], [benchmark against the libdispatch in PREFIX])])
AS_CASE([$with_libdispatch],
  [no], [have_libdispatch=no],
  [yes|""],
  [have_libdispatch=no
   AC_CHECK_HEADER([dispatch/dispatch.h],
     [AC_CHECK_LIB([dispatch], [dispatch_async_f],
        [LIBDISPATCH_LIBS=-ldispatch have_libdispatch=yes])])],
  [AS_IF([test -f "$with_libdispatch/include/dispatch/dispatch.h"], [],
     [AC_MSG_ERROR([--with-libdispatch: $with_libdispatch/include/dispatch/dispatch.h does not exist])])
   LIBDISPATCH_CFLAGS="-isystem $with_libdispatch/include"
   LIBDISPATCH_LIBS="-L$with_libdispatch/lib -R$with_libdispatch/lib -ldispatch"
   have_libdispatch=yes])
AC_SUBST([LIBDISPATCH_CFLAGS])
AC_SUBST([LIBDISPATCH_LIBS])
AM_CONDITIONAL([HAVE_LIBDISPATCH], [test "$have_libdispatch" = yes])

dnl For the password hashing row.
PKG_CHECK_MODULES([LIBCRYPTO], [libcrypto], [have_libcrypto=yes], [have_libcrypto=no])
AM_CONDITIONAL([HAVE_LIBCRYPTO], [test "$have_libcrypto" = yes])
