example_ldadd = libevoffload.la $(EVENT_LIBS)
example_server_sources = examples/loopback.c examples/loopback.h

noinst_PROGRAMS += examples/offload examples/resolve
examples_offload_LDADD = $(example_ldadd)
examples_resolve_LDADD = $(example_ldadd)

if HAVE_ZLIB
noinst_PROGRAMS += examples/chain
examples_chain_SOURCES = examples/chain.c $(example_server_sources)
examples_chain_CFLAGS = $(AM_CFLAGS) $(ZLIB_CFLAGS)
examples_chain_LDADD = $(example_ldadd) $(ZLIB_LIBS)
endif

if HAVE_SQLITE
noinst_PROGRAMS += examples/sqlite
examples_sqlite_SOURCES = examples/sqlite.c $(example_server_sources)
examples_sqlite_CFLAGS = $(AM_CFLAGS) $(SQLITE_CFLAGS)
examples_sqlite_LDADD = $(example_ldadd) $(SQLITE_LIBS)
endif

include examples/fileserver/Makefile.inc
include examples/kvserver/Makefile.inc
include examples/service/Makefile.inc

TESTS += tests/demo/examples.sh
EXTRA_DIST += tests/demo/examples.sh
