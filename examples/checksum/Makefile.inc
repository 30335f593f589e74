noinst_PROGRAMS += examples/checksum/checksum
examples_checksum_checksum_SOURCES = examples/checksum/main.c \
	examples/checksum/heartbeat.c examples/checksum/heartbeat.h \
	examples/checksum/tree.c examples/checksum/tree.h
examples_checksum_checksum_LDADD = libevoffload.la $(EVENT_LIBS)

TESTS += tests/demo/checksum.sh
EXTRA_DIST += tests/demo/checksum.sh
