check_PROGRAMS += tests/bridge/test_bridge
TESTS += tests/bridge/test_bridge

tests_bridge_test_bridge_CPPFLAGS = $(test_cppflags)
tests_bridge_test_bridge_LDFLAGS = $(test_ldflags) -Wl,--wrap=write
tests_bridge_test_bridge_LDADD = $(test_ldadd)
tests_bridge_test_bridge_SOURCES = \
	tests/bridge/backlog.c tests/bridge/capacity.c tests/bridge/coalescing.c \
	tests/bridge/fairness.c tests/bridge/free.c tests/bridge/high_load.c tests/bridge/hooks.c \
	tests/bridge/loop.c tests/bridge/loop_thread_check.c tests/bridge/misuse.c \
	tests/bridge/offload.c tests/bridge/ownership.c tests/bridge/post.c \
	tests/bridge/request.c \
	tests/bridge/self_wakeup.c tests/bridge/shutdown.c tests/bridge/slow_hooks.c

# A separate program, because libevent's lock callbacks are process-wide.
check_PROGRAMS += tests/bridge/test_running_base
TESTS += tests/bridge/test_running_base

tests_bridge_test_running_base_CPPFLAGS = $(test_cppflags)
tests_bridge_test_running_base_LDFLAGS = $(test_ldflags)
tests_bridge_test_running_base_LDADD = $(test_ldadd)
tests_bridge_test_running_base_SOURCES = tests/bridge/running_base.c

# A separate program, because evo_shutdown_all() affects every pool of the process.
check_PROGRAMS += tests/bridge/test_shutdown_all
TESTS += tests/bridge/test_shutdown_all

tests_bridge_test_shutdown_all_CPPFLAGS = $(test_cppflags)
tests_bridge_test_shutdown_all_LDFLAGS = $(test_ldflags)
tests_bridge_test_shutdown_all_LDADD = $(test_ldadd)
tests_bridge_test_shutdown_all_SOURCES = tests/bridge/shutdown_all.c
