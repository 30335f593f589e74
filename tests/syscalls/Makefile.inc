if HAVE_SECCOMP
check_PROGRAMS += tests/syscalls/confined
TESTS += tests/syscalls/policy.sh
tests_syscalls_confined_SOURCES = tests/syscalls/confined.c
tests_syscalls_confined_CFLAGS = $(AM_CFLAGS) $(SECCOMP_CFLAGS)
tests_syscalls_confined_LDFLAGS = $(test_ldflags)
tests_syscalls_confined_LDADD = $(fileserver_ldadd) $(SECCOMP_LIBS)
endif
EXTRA_DIST += tests/syscalls/policy.sh
