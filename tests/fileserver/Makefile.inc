check_PROGRAMS += tests/fileserver/fileserver
tests_fileserver_fileserver_SOURCES = $(http_test_client) $(fileserver_parsers) \
	tests/fileserver/deployment.c tests/fileserver/framing.c tests/fileserver/operation.c \
	tests/fileserver/parsers.c tests/fileserver/serving.c \
	tests/fileserver/server_process.c tests/fileserver/server_process.h
tests_fileserver_fileserver_CPPFLAGS = $(test_cppflags) -I$(srcdir)/examples
tests_fileserver_fileserver_LDFLAGS = $(test_ldflags)
tests_fileserver_fileserver_LDADD = $(http_test_ldadd)

# The server under test aborts if its own code or a library makes a file-system call on a loop.
check_LIBRARIES = tests/fileserver/libserver.a
tests_fileserver_libserver_a_SOURCES = $(fileserver_sources)
CLEANFILES += tests/fileserver/libserver_guarded.a
tests/fileserver/libserver_guarded.a: tests/fileserver/libserver.a $(guard_inputs)
	$(AM_V_GEN)$(guard_command) tests/fileserver/libserver.a $@

check_PROGRAMS += tests/fileserver/stalling-fileserver
tests_fileserver_stalling_fileserver_SOURCES = tests/fileserver/stall.c $(guard_sources)
tests_fileserver_stalling_fileserver_CPPFLAGS = $(test_cppflags)
tests_fileserver_stalling_fileserver_LDFLAGS = $(stalling_fileserver_ldflags) $(guard_ldflags)
tests_fileserver_stalling_fileserver_LDADD = tests/fileserver/libserver_guarded.a \
	tests/libevoffload_http_guarded.a tests/libevoffload_guarded.a $(EVENT_EXTRA_LIBS) $(EVENT_LIBS)

TESTS += tests/fileserver/fileserver.sh tests/fileserver/command-line.sh
EXTRA_DIST += tests/fileserver/fileserver.sh tests/fileserver/command-line.sh
