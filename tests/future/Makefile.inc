check_PROGRAMS += tests/future/test_future
TESTS += tests/future/test_future

tests_future_test_future_CPPFLAGS = $(test_cppflags)
tests_future_test_future_LDFLAGS = $(test_ldflags)
tests_future_test_future_LDADD = $(test_ldadd)
tests_future_test_future_SOURCES = \
	tests/future/await.c \
	tests/future/cancel.c tests/future/chain.c tests/future/combine.c tests/future/compose.c \
	tests/future/capacity.c tests/future/context.c tests/future/inheritance.c \
	tests/future/nesting.c tests/future/nesting.h \
	tests/future/drain.c tests/future/for_each.c tests/future/fork.c tests/future/hooks.c \
	tests/future/late_loop.c tests/future/manual_clock.c \
	tests/future/memory.c tests/future/misuse.c tests/future/positive_status.c \
	tests/future/progress.c tests/future/promise.c tests/future/reentry.c tests/future/retry.c \
	tests/future/scale.c tests/future/schedule.c tests/future/scope.c tests/future/shed.c \
	tests/future/stages.c tests/future/stages.h tests/future/teardown.c tests/future/timers.c \
	tests/future/timing.c tests/future/values.c tests/future/worker_state.c \
	tests/future/update_state.c tests/future/wrappers.c
