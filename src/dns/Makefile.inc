header_HEADERS += include/evoffload/dns.h
libevoffload_la_SOURCES += src/dns/connect.c src/dns/lookup.c src/dns/lookup.h src/dns/resolve.c \
	src/os/sockets.h
