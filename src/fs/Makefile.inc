header_HEADERS += include/evoffload/file.h include/evoffload/fs.h include/evoffload/path.h
libevoffload_la_SOURCES += src/os/files.c src/os/files.h src/fs/arguments.h \
	src/fs/beneath.c src/fs/beneath.h src/fs/call.h src/fs/file.c src/fs/file.h src/fs/list.c \
	src/fs/open.c src/fs/path_queues.c src/fs/paths.c src/fs/position.c src/fs/position.h \
	src/fs/queue.c src/fs/queue.h src/fs/read.c src/fs/replace.c src/fs/request.c \
	src/fs/request.h src/fs/stat.c src/fs/stream.c \
	src/fs/outstanding.c src/fs/outstanding.h src/fs/transfer.c src/fs/transfer.h \
	src/fs/durability.c src/fs/durability.h src/fs/temporary.c src/os/readiness.h \
	src/fs/write.c src/fs/call.c src/fs/unordered.c src/fs/attributes.c \
	src/fs/whole.c src/os/copy.h src/os/file_info.c src/os/file_info.h \
	src/fs/bytes.c src/fs/bytes.h src/fs/cleanup.c src/fs/cleanup.h src/os/poison.h \
	src/fs/position_read.c src/fs/start.c src/fs/batch.c src/fs/schedule.c \
	src/fs/serial_lane.c
