http_test_ldadd = tests/libsupport.la $(fileserver_ldadd) $(CUNIT_LIBS)
http_test_client = tests/http/pattern.h tests/http/test_client.c tests/http/test_client.h

check_PROGRAMS += tests/http/offload
TESTS += tests/http/offload
tests_http_offload_SOURCES = $(guard_sources) $(http_test_client) \
	tests/http/test_server.c tests/http/test_server.h \
	tests/http/chains.c tests/http/connections.c tests/http/files.c tests/http/replies.c \
	tests/http/drain.c tests/http/uploads.c tests/http/deadlines.c tests/http/versions.c \
	tests/http/closing.c tests/http/context.c tests/http/manual_clock.c \
	tests/http/framing.c tests/http/heads.c tests/http/errors.c tests/http/variants.c \
	tests/http/file_fixture.c tests/http/file_fixture.h tests/http/file_changes.c \
	tests/http/file_pools.c tests/http/sendfile.c tests/http/plain_handlers.c \
	tests/http/abandoned.c
tests_http_offload_CPPFLAGS = $(test_cppflags)
tests_http_offload_LDFLAGS = $(test_ldflags) $(guard_ldflags) \
	-Wl,--wrap=evo_file_send,--wrap=nanosleep
tests_http_offload_LDADD = tests/libevoffload_http_guarded.a $(guard_ldadd) $(EVENT_EXTRA_LIBS)

# Each of these runs the test program again in a different configuration.
http_variants = tests/http/allocator.sh tests/http/filter.sh
http_tls_variants = tests/http/tls-filter.sh tests/http/tls-socket.sh
TESTS += $(http_variants)
EXTRA_DIST += $(http_variants) $(http_tls_variants)
if HAVE_TLS
TESTS += $(http_tls_variants)
tests_http_offload_SOURCES += tests/http/tls.c
tests_http_offload_CPPFLAGS += $(TLS_CFLAGS)
tests_http_offload_LDADD += $(TLS_LIBS)
endif
