check_PROGRAMS += tests/process/process_test
TESTS += tests/process/process_test
tests_process_process_test_SOURCES = tests/fs/outcome.c tests/process/programs.c \
	tests/process/programs.h tests/process/execution.c tests/process/termination.c
tests_process_process_test_CPPFLAGS = $(test_cppflags)
tests_process_process_test_LDADD = $(test_ldadd)
tests_process_process_test_LDFLAGS = $(test_ldflags)
