libevoffload_la_SOURCES += \
	src/util/list.h src/util/log.c src/util/misuse.h src/util/registry.c src/util/registry.h \
	src/util/status.c src/util/text.h src/util/log.h src/util/stderr_writer.c \
	src/util/stderr_writer.h
