if HAVE_SQLITE
noinst_PROGRAMS += examples/kvserver/kvserver
examples_kvserver_kvserver_SOURCES = examples/kvserver/main.c \
	examples/kvserver/command.c examples/kvserver/command.h \
	examples/kvserver/connection.c examples/kvserver/connection.h \
	examples/kvserver/resp.c examples/kvserver/resp.h \
	examples/kvserver/storage.c examples/kvserver/storage.h
examples_kvserver_kvserver_CFLAGS = $(AM_CFLAGS) $(SQLITE_CFLAGS)
examples_kvserver_kvserver_LDADD = $(example_ldadd) $(SQLITE_LIBS)
endif
