header_HEADERS += include/evoffload/job.h
libevoffload_la_SOURCES += src/job/job.c
