check_PROGRAMS += tests/pool/test_pool tests/pool/test_process
TESTS += tests/pool/test_pool tests/pool/test_process

tests_pool_test_pool_CPPFLAGS = $(test_cppflags)
tests_pool_test_pool_LDFLAGS = $(test_ldflags)
tests_pool_test_pool_LDADD = $(test_ldadd)
tests_pool_test_pool_SOURCES = tests/pool/admission.c tests/pool/admission_model.c \
	tests/pool/adaptive.c tests/pool/controller.c tests/pool/simulation.c tests/pool/simulation.h \
	tests/pool/capacity.c \
	tests/pool/cgroup.c tests/pool/config.c tests/pool/hooks.c tests/pool/job.c \
	tests/pool/lanes.c tests/pool/memory.c tests/pool/misuse.c tests/pool/priorities.c \
	tests/pool/reconfigure.c tests/pool/rejection.c tests/pool/shutdown.c tests/pool/stats.c \
	tests/pool/release.c tests/pool/status.c tests/pool/task.c \
	tests/pool/workers.c tests/pool/yield_limiter.c

# The tests that fork.
tests_pool_test_process_CPPFLAGS = $(test_cppflags)
tests_pool_test_process_LDFLAGS = $(test_ldflags) -Wl,--wrap=event_reinit
tests_pool_test_process_LDADD = $(test_ldadd)
tests_pool_test_process_SOURCES = tests/pool/log.c tests/pool/process_state.c \
	tests/pool/scheduling.c
