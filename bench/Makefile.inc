EXTRA_PROGRAMS += bench/evo-bench
CLEANFILES += bench/evo-bench
EXTRA_DIST += bench/README.md

bench_evo_bench_SOURCES = bench/main.c bench/suite.c bench/suite.h \
	bench/harness/base.c bench/harness/base.h bench/harness/fixture.c bench/harness/fixture.h \
	bench/harness/job.c bench/harness/job.h bench/harness/meter.c bench/harness/meter.h \
	bench/harness/options.c bench/harness/options.h bench/harness/report.c bench/harness/report.h \
	bench/harness/loop_probe.c bench/harness/loop_probe.h bench/harness/plot.c bench/harness/plot.h \
	bench/loads/resubmit.c bench/loads/sizing.c \
	bench/loads/client.c bench/loads/closed.c bench/loads/producer.c bench/loads/setup.c \
	bench/loads/http.h bench/loads/loads.h bench/loads/server.c bench/loads/sparse.c \
	bench/peers/bare.c bench/peers/evoffload.c bench/peers/handwritten.c bench/peers/inline.c \
	bench/peers/libevent.c bench/peers/libevent.h bench/peers/peer.h \
	bench/peers/completion_queue.c bench/peers/completion_queue.h \
	bench/peers/eventfd_loop.c bench/peers/eventfd_loop.h \
	bench/workloads/synthetic.c bench/workloads/uncached.c \
	bench/workloads/workload.c bench/workloads/workload.h
bench_evo_bench_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/bench
bench_evo_bench_LDADD = libevoffload.la $(EVENT_LIBS) -lm
bench_evo_bench_LDFLAGS = $(AM_LDFLAGS) -no-install

if HAVE_LIBUV
bench_evo_bench_SOURCES += bench/peers/libuv.c
bench_evo_bench_CPPFLAGS += -DHAVE_LIBUV $(LIBUV_CFLAGS)
bench_evo_bench_LDADD += $(LIBUV_LIBS)
endif

if HAVE_LIBDISPATCH
bench_evo_bench_SOURCES += bench/peers/libdispatch.c
bench_evo_bench_CPPFLAGS += -DHAVE_LIBDISPATCH $(LIBDISPATCH_CFLAGS)
bench_evo_bench_LDADD += $(LIBDISPATCH_LIBS)
endif

if HAVE_ZLIB
bench_evo_bench_SOURCES += bench/workloads/zlib.c
bench_evo_bench_CPPFLAGS += -DHAVE_ZLIB $(ZLIB_CFLAGS)
bench_evo_bench_LDADD += $(ZLIB_LIBS)
endif

if HAVE_LIBCRYPTO
bench_evo_bench_SOURCES += bench/workloads/pbkdf2.c
bench_evo_bench_CPPFLAGS += -DHAVE_LIBCRYPTO $(LIBCRYPTO_CFLAGS)
bench_evo_bench_LDADD += $(LIBCRYPTO_LIBS)
endif

if HAVE_SQLITE
bench_evo_bench_SOURCES += bench/workloads/sqlite.c
bench_evo_bench_CPPFLAGS += -DHAVE_SQLITE $(SQLITE_CFLAGS)
bench_evo_bench_LDADD += $(SQLITE_LIBS)
endif

EXTRA_PROGRAMS += bench/overload
CLEANFILES += bench/overload
bench_overload_SOURCES = bench/overload.c bench/harness/base.c bench/harness/base.h
bench_overload_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/bench
bench_overload_LDADD = libevoffload.la $(EVENT_LIBS) -lm

EXTRA_PROGRAMS += bench/coordination
CLEANFILES += bench/coordination
bench_coordination_SOURCES = bench/coordination.c bench/harness/base.c bench/harness/base.h
bench_coordination_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/bench
bench_coordination_LDADD = libevoffload.la $(EVENT_LIBS) -lm

if HAVE_CXX20
EXTRA_PROGRAMS += bench/coroutine
CLEANFILES += bench/coroutine
bench_coroutine_SOURCES = bench/coroutine.cpp bench/harness/base.c bench/harness/base.h
bench_coroutine_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/bench
bench_coroutine_CXXFLAGS = -std=c++20 -pthread -Wall -Wextra
bench_coroutine_LDADD = libevoffload.la $(EVENT_LIBS) -lm
coroutine_benchmark = bench/coroutine
endif

include bench/http/Makefile.inc
include bench/kvserver/Makefile.inc

.PHONY: bench bench-programs
bench-programs: bench/evo-bench bench/coordination bench/overload $(coroutine_benchmark) bench-http-programs

bench: bench-programs
	bench/evo-bench $(BENCH_FLAGS)
	bench/overload
	bench/coordination
	$(coroutine_benchmark)
	$(srcdir)/bench/http/run $(BENCH_HTTP_FLAGS)
