check_PROGRAMS += tests/matrix/matrix_test
TESTS += tests/matrix/matrix_test
tests_matrix_matrix_test_SOURCES = $(guard_sources) \
	tests/matrix/cell.c tests/matrix/cell.h tests/matrix/chain.c tests/matrix/conditions.c \
	tests/matrix/headers.c tests/matrix/row.h tests/matrix/table.c tests/matrix/wrappers.c \
	tests/matrix/rows_coordination.c \
	tests/matrix/rows_file.c \
	tests/matrix/rows_future.c \
	tests/matrix/rows_network.c \
	tests/matrix/rows_stream.c
tests_matrix_matrix_test_CPPFLAGS = $(test_cppflags) $(EVENT_EXTRA_CFLAGS) \
	-DHEADER_DIRECTORY='"$(abs_srcdir)/include/evoffload"'
tests_matrix_matrix_test_LDFLAGS = $(test_ldflags) $(guard_ldflags) \
	-Wl,--wrap=fsync,--wrap=fdatasync,--wrap=getaddrinfo,--wrap=getnameinfo
tests_matrix_matrix_test_LDADD = tests/libevoffload_http_guarded.a $(guard_ldadd) \
	$(EVENT_EXTRA_LIBS)
