header_HEADERS += include/evoffload/schedule.h
libevoffload_la_SOURCES += \
	src/schedule/schedule.c src/schedule/timer_thread.c src/schedule/timer_thread.h
