header_HEADERS += include/evoffload/stream.h
libevoffload_la_SOURCES += \
	src/stream/consume.c src/stream/output.c src/stream/output.h src/stream/produce.c \
	src/stream/read_ahead.c src/stream/read_ahead.h src/stream/step.c src/stream/step.h \
	src/stream/stream.c src/stream/stream.h
