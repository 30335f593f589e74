check_PROGRAMS += tests/stress/test_stress
TESTS += tests/stress/test_stress

# wraps.c defines a wrapper for each of these functions, to inject faults.
stress_wraps = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc \
	-Wl,--wrap=strdup,--wrap=strndup,--wrap=realpath,--wrap=vasprintf,--wrap=tsearch \
	-Wl,--wrap=pthread_create \
	-Wl,--wrap=eventfd,--wrap=timerfd_create,--wrap=pipe2,--wrap=socket,--wrap=opendir \
	-Wl,--wrap=open64,--wrap=openat64,--wrap=evo_os_open_beneath \
	-Wl,--wrap=open,--wrap=openat,--wrap=fcntl,--wrap=fcntl64

tests_stress_test_stress_CPPFLAGS = $(test_cppflags) $(EVENT_EXTRA_CFLAGS)
tests_stress_test_stress_LDFLAGS = $(test_ldflags) $(stress_wraps)
tests_stress_test_stress_LDADD = libevoffload_http.la $(test_ldadd) $(EVENT_EXTRA_LIBS)
tests_stress_test_stress_SOURCES = \
	tests/stress/chain.c tests/stress/client_io.c tests/stress/client_plain.c \
	tests/stress/client_stream.c tests/stress/environment.c tests/stress/environment.h \
	tests/stress/fault_run.c tests/stress/fault_run.h tests/stress/faults.c \
	tests/stress/faults.h tests/stress/fork_test.c tests/stress/coordination_faults_test.c \
	tests/stress/future_faults_test.c \
	tests/stress/graph.c tests/stress/http_faults_test.c tests/stress/io_faults_test.c \
	tests/stress/model_test.c tests/stress/plan.c tests/stress/plan.h \
	tests/stress/plan_print.c tests/stress/pool_faults_test.c tests/stress/predict.c \
	tests/stress/random_actions.c tests/stress/round.c tests/stress/round.h \
	tests/stress/schedule_run.c tests/stress/signals_test.c tests/stress/soak_test.c \
	tests/stress/stage.c tests/stress/task_record.c tests/stress/tracked_value.c \
	tests/stress/util.c tests/stress/util.h tests/stress/workload.c tests/stress/workload.h \
	tests/stress/stream_faults_test.c tests/stress/wraps.c
