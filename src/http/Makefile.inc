header_HEADERS += include/evoffload/http.h

lib_LTLIBRARIES += libevoffload_http.la
libevoffload_http_la_SOURCES = \
	src/http/body.c src/http/body.h src/http/client.c src/http/client.h src/http/connection.c \
	src/http/connection.h src/http/exchange.c src/http/exchange.h src/http/head.c src/http/head.h \
	src/http/chain.c src/http/linger.c src/http/linger.h src/os/send_queue.h \
	src/http/error_page.c src/http/reply.c src/http/response.c src/http/response.h \
	src/http/server.c src/http/snapshot.c src/http/snapshot.h src/http/socket.c \
	src/http/socket.h src/http/transfer.c src/http/transfer.h src/http/version.c src/http/version.h \
	src/util/libevent_private.h
libevoffload_http_la_CFLAGS = $(AM_CFLAGS) $(EVENT_EXTRA_CFLAGS) -fvisibility=hidden
libevoffload_http_la_LDFLAGS = $(library_ldflags)
libevoffload_http_la_LIBADD = $(EVENT_EXTRA_LIBS) $(EVENT_LIBS)
# A static build omits this dependency: it is unneeded, and libtool fails on a path with a space.
if WITH_SHARED
libevoffload_http_la_LIBADD += libevoffload.la
endif
EXTRA_libevoffload_http_la_DEPENDENCIES = $(version_script)
