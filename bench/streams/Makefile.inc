EXTRA_PROGRAMS += bench/stream-bench
CLEANFILES += bench/stream-bench
bench_stream_bench_SOURCES = bench/streams/main.c bench/harness/base.c bench/harness/base.h
bench_stream_bench_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/bench $(ZLIB_CFLAGS) $(LIBCRYPTO_CFLAGS)
bench_stream_bench_LDADD = libevoffload.la $(EVENT_LIBS) $(ZLIB_LIBS) $(LIBCRYPTO_LIBS) -lm
bench_stream_bench_LDFLAGS = $(AM_LDFLAGS) -no-install

if HAVE_ZLIB
if HAVE_LIBCRYPTO
stream_benchmark = bench/stream-bench
endif
endif

bench-programs: $(stream_benchmark)
