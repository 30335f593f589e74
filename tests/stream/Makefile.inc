check_PROGRAMS += tests/stream/stream_test
TESTS += tests/stream/stream_test

tests_stream_stream_test_CPPFLAGS = $(test_cppflags)
tests_stream_stream_test_LDFLAGS = $(test_ldflags)
tests_stream_stream_test_LDADD = $(test_ldadd)
tests_stream_stream_test_SOURCES = tests/future/stages.c tests/future/stages.h \
	tests/stream/connection.c tests/stream/connection.h tests/stream/consume.c \
	tests/stream/control_flow.c tests/stream/fork.c tests/stream/produce.c \
	tests/stream/read_ahead.c
if HAVE_TLS
tests_stream_stream_test_SOURCES += tests/stream/tls.c
tests_stream_stream_test_CPPFLAGS += $(TLS_CFLAGS)
tests_stream_stream_test_LDADD += $(TLS_LIBS)
endif
