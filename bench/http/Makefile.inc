http_bench_programs = bench/http/memory bench/http/stalling-fileserver
EXTRA_PROGRAMS += $(http_bench_programs)
CLEANFILES += $(http_bench_programs)
EXTRA_DIST += bench/http/run

bench_http_memory_SOURCES = bench/http/memory.c
bench_http_memory_LDADD = $(EVENT_EXTRA_LIBS) $(EVENT_LIBS)

bench_http_stalling_fileserver_SOURCES = $(stalling_fileserver_sources)
bench_http_stalling_fileserver_LDFLAGS = $(stalling_fileserver_ldflags)
bench_http_stalling_fileserver_LDADD = $(fileserver_ldadd)

.PHONY: bench-http bench-http-programs
bench-http-programs: examples/evo-fileserver $(http_bench_programs)

bench-http: bench-http-programs
	$(srcdir)/bench/http/run $(BENCH_HTTP_FLAGS)
