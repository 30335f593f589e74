header_HEADERS += include/evoffload/process.h
libevoffload_la_SOURCES += src/process/child.c src/process/child.h src/process/run.c \
	src/os/spawn.c src/os/spawn.h
