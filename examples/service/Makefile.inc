if HAVE_SQLITE
if HAVE_TLS
noinst_PROGRAMS += examples/service/service
examples_service_service_SOURCES = examples/service/main.c examples/service/requests.c \
	examples/service/service.h
examples_service_service_CFLAGS = $(AM_CFLAGS) $(SQLITE_CFLAGS) $(TLS_CFLAGS)
examples_service_service_LDADD = $(fileserver_ldadd) $(SQLITE_LIBS) $(TLS_LIBS)
endif
endif

TESTS += tests/demo/service.sh
EXTRA_DIST += tests/demo/service.sh
