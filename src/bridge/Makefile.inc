header_HEADERS += include/evoffload/bridge.h
libevoffload_la_SOURCES += \
	src/bridge/bridge.c src/bridge/bridge.h src/bridge/capacity.c src/bridge/capacity.h \
	src/bridge/completion_queue.c src/bridge/completion_queue.h src/bridge/dispatch.c \
	src/bridge/drain.c src/bridge/drain.h \
	src/bridge/introspection.h src/bridge/keep_alive.c src/bridge/loop_deadline.c \
	src/bridge/loop_deadline.h src/bridge/offload.c src/bridge/owner.c \
	src/bridge/post.c src/bridge/shutdown.c src/bridge/teardown.c src/bridge/timer.c \
	src/bridge/timer.h src/bridge/update_state.c
