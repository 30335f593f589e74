# The tests and the benchmark link these too.
fileserver_parsers = examples/fileserver/conditions.c examples/fileserver/content_type.c \
	examples/fileserver/head.c examples/fileserver/head.h examples/fileserver/path.c \
	examples/fileserver/protocol.h examples/fileserver/range.c examples/fileserver/version.c
fileserver_sources = $(fileserver_parsers) examples/fileserver/main.c \
	examples/fileserver/admission.c examples/fileserver/admission.h \
	examples/fileserver/clients.c examples/fileserver/clients.h \
	examples/fileserver/descriptors.c examples/fileserver/descriptors.h \
	examples/fileserver/listen.c examples/fileserver/listen.h \
	examples/fileserver/loop.c examples/fileserver/loop.h \
	examples/fileserver/options.c examples/fileserver/options.h \
	examples/fileserver/root.c examples/fileserver/root.h \
	examples/fileserver/serve.c examples/fileserver/serve.h
fileserver_ldadd = libevoffload_http.la libevoffload.la $(EVENT_EXTRA_LIBS) $(EVENT_LIBS)

noinst_PROGRAMS += examples/evo-fileserver
examples_evo_fileserver_SOURCES = $(fileserver_sources)
examples_evo_fileserver_LDADD = $(fileserver_ldadd)
# Link both libraries statically, so that the program can be copied to another machine.
examples_evo_fileserver_LDFLAGS = $(AM_LDFLAGS) -static

# The same server with a simulated disk stall: see stall.c.
stalling_fileserver_sources = $(fileserver_sources) tests/fileserver/stall.c
stalling_fileserver_ldflags = $(AM_LDFLAGS) -static -Wl,--wrap=evo_file_open_beneath
