check_PROGRAMS += tests/monitor/monitor tests/monitor/sample_app
TESTS += tests/monitor/monitor tests/monitor/tools.sh
EXTRA_DIST += tests/monitor/tools.sh

tests_monitor_monitor_SOURCES = tests/monitor/chains.c \
	tests/monitor/format.c tests/monitor/watchdog.c \
	tests/monitor/writers.c tests/monitor/support.c tests/monitor/support.h
tests_monitor_monitor_CPPFLAGS = $(test_cppflags)
tests_monitor_monitor_LDFLAGS = $(test_ldflags) -Wl,--wrap=malloc
tests_monitor_monitor_LDADD = $(test_ldadd)

tests_monitor_sample_app_SOURCES = tests/monitor/sample_app.c
tests_monitor_sample_app_LDFLAGS = $(test_ldflags)
tests_monitor_sample_app_LDADD = libevoffload.la $(EVENT_LIBS)
