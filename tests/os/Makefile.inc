check_PROGRAMS += tests/os/os_test
TESTS += tests/os/os_test
tests_os_os_test_SOURCES = tests/os/bsd_statuses.c tests/os/cpu_count.c tests/os/default_log.c \
	tests/os/resolver_state.c
tests_os_os_test_CPPFLAGS = $(test_cppflags)
tests_os_os_test_LDADD = $(test_ldadd)
tests_os_os_test_LDFLAGS = $(test_ldflags) \
	-Wl,--wrap=sched_getaffinity,--wrap=write,--wrap=pthread_create
