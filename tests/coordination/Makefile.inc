check_PROGRAMS += tests/coordination/test_coordination
TESTS += tests/coordination/test_coordination

tests_coordination_test_coordination_CPPFLAGS = $(test_cppflags)
tests_coordination_test_coordination_LDFLAGS = $(test_ldflags)
tests_coordination_test_coordination_LDADD = $(test_ldadd)
tests_coordination_test_coordination_SOURCES = tests/future/stages.c \
	tests/coordination/abandonment.c \
	tests/coordination/batcher.c tests/coordination/key_table.c tests/coordination/keyed_mutex.c \
	tests/coordination/loops.c tests/coordination/loops.h tests/coordination/properties.c \
	tests/coordination/sequence.c tests/coordination/single_flight.c
