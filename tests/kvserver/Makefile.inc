if HAVE_SQLITE
check_PROGRAMS += tests/kvserver/kvserver_test
tests_kvserver_kvserver_test_SOURCES = examples/kvserver/resp.c \
	tests/kvserver/client.c tests/kvserver/client.h tests/kvserver/backpressure.c \
	tests/kvserver/commands.c tests/kvserver/durability.c tests/kvserver/parser.c
tests_kvserver_kvserver_test_CPPFLAGS = $(test_cppflags) -I$(srcdir)/examples $(SQLITE_CFLAGS)
tests_kvserver_kvserver_test_LDFLAGS = $(test_ldflags)
tests_kvserver_kvserver_test_LDADD = $(test_ldadd) $(SQLITE_LIBS)

TESTS += tests/kvserver/kvserver.sh tests/kvserver/program.sh
endif
EXTRA_DIST += tests/kvserver/kvserver.sh tests/kvserver/program.sh
