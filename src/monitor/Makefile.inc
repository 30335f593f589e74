header_HEADERS += include/evoffload/monitor.h
libevoffload_la_SOURCES += \
	src/monitor/chains.c src/monitor/chains.h \
	src/monitor/dump.c src/monitor/format.c src/monitor/format.h src/monitor/metrics.c \
	src/monitor/output_buffer.c src/monitor/output_buffer.h src/monitor/sample_table.c \
	src/monitor/sample_table.h src/monitor/tasks.h src/monitor/watchdog.c
