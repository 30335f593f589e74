if HAVE_CUNIT
# Tests link the static library, so that they can wrap the calls that it makes.
test_cppflags = $(AM_CPPFLAGS) -I$(srcdir)/tests $(CUNIT_CFLAGS)
test_ldflags = $(AM_LDFLAGS) -static
test_ldadd = tests/libsupport.la libevoffload.la $(EVENT_LIBS) $(CUNIT_LIBS)

check_LTLIBRARIES += tests/libsupport.la
tests_libsupport_la_CPPFLAGS = $(test_cppflags)
tests_libsupport_la_SOURCES = tests/support/harness.c tests/support/harness.h \
	tests/support/gate.c tests/support/gate.h \
	tests/support/await.c tests/support/await.h \
	tests/support/log_capture.c tests/support/log_capture.h \
	tests/support/spy.c tests/support/spy.h \
	tests/support/proc.c tests/support/proc.h tests/support/tick.h \
	tests/support/fixture.c tests/support/fixture.h tests/support/wrapping.h

include tests/os/Makefile.inc
include tests/support/Makefile.inc
include tests/pool/Makefile.inc
include tests/bridge/Makefile.inc
include tests/future/Makefile.inc
include tests/stream/Makefile.inc
include tests/monitor/Makefile.inc
include tests/coordination/Makefile.inc
include tests/fs/Makefile.inc
include tests/dns/Makefile.inc
include tests/process/Makefile.inc
include tests/http/Makefile.inc
include tests/fileserver/Makefile.inc
include tests/kvserver/Makefile.inc
include tests/cxx/Makefile.inc
include tests/matrix/Makefile.inc
include tests/stress/Makefile.inc
include tests/syscalls/Makefile.inc
endif
