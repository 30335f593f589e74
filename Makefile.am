ACLOCAL_AMFLAGS = -I m4

# glibc, musl and illumos hide most declarations under -std=c11 without these feature macros.
feature_macros = -D_GNU_SOURCE -D__EXTENSIONS__ -D_DARWIN_UNLIMITED_SELECT -D_FILE_OFFSET_BITS=64
AM_CPPFLAGS = $(feature_macros) $(EXTRAS_CPPFLAGS) -I$(srcdir)/include -I$(srcdir)/src \
	$(EVENT_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra
AM_LDFLAGS = -pthread

# Each directory's Makefile.inc appends to these variables.
lib_LTLIBRARIES = libevoffload.la
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
EXTRA_PROGRAMS =
TESTS =
EXTRA_DIST = LICENSE CHANGELOG.md CONTRIBUTING.md .clang-format .clang-tidy src/.clang-tidy \
	$(version_script) scripts tests/support/cases.sh tests/spin
CLEANFILES =

headerdir = $(includedir)/evoffload
header_HEADERS = include/evoffload/evoffload.h include/evoffload/evoffload.hpp \
	include/evoffload/error.hpp

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = libevoffload.pc libevoffload_http.pc

# For both libraries. Workers and thread-local destructors can outlive a dlclose(), so the code
# must stay mapped; macOS does so automatically. CONTRIBUTING.md says when the version changes.
version_script = src/libevoffload.map src/libevoffload_http.map
library_ldflags = $(AM_LDFLAGS) -version-info 2:0:0 -no-undefined
if HAVE_NODELETE
library_ldflags += -Wl,-z,nodelete
endif
if HAVE_VERSION_SCRIPT
library_ldflags += -Wl,--version-script=$(srcdir)/src/$(@:.la=.map)
endif

libevoffload_la_SOURCES =
libevoffload_la_LDFLAGS = $(library_ldflags)
EXTRA_libevoffload_la_DEPENDENCIES = $(version_script)
libevoffload_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
libevoffload_la_LIBADD = $(EVENT_LIBS)

include src/os/Makefile.inc
include src/util/Makefile.inc
include src/pool/Makefile.inc
include src/job/Makefile.inc
include src/bridge/Makefile.inc
include src/future/Makefile.inc
include src/schedule/Makefile.inc
include src/monitor/Makefile.inc
include src/testing/Makefile.inc
include src/coordination/Makefile.inc
include src/stream/Makefile.inc
include src/fs/Makefile.inc
include src/dns/Makefile.inc
include src/process/Makefile.inc
include src/http/Makefile.inc
include examples/Makefile.inc
include examples/checksum/Makefile.inc
include tests/Makefile.inc
include tests/install/Makefile.inc
include bench/Makefile.inc
include bench/streams/Makefile.inc
include cmake/Makefile.inc
include docs/Makefile.inc

amalgamation:
	$(AM_V_GEN)$(PYTHON) $(srcdir)/scripts/amalgamate amalgamation
.PHONY: amalgamation

distclean-local:
	rm -rf amalgamation

# `make check`, followed by each test's own output.
check-verbose:
	@rm -f $(TEST_LOGS); status=0; $(MAKE) $(AM_MAKEFLAGS) check || status=$$?; \
	for log in $(TEST_LOGS); do test ! -f $$log || cat $$log; done; exit $$status
.PHONY: check-verbose

# `make distcheck SHOW_LOGS=1` does the same before it deletes its build.
check-local: check-TESTS
	@test -z '$(SHOW_LOGS)' || cat $(TEST_LOGS)
