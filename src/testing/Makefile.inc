header_HEADERS += include/evoffload/testing.h
libevoffload_la_SOURCES += src/testing/manual_clock.c
