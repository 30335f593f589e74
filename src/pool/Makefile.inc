header_HEADERS += include/evoffload/task.h
header_HEADERS += include/evoffload/pool.h
header_HEADERS += include/evoffload/stats.h
libevoffload_la_SOURCES += \
	src/pool/admit.c src/pool/cancel.c src/pool/cancel.h src/pool/context.h \
	src/pool/adaptive.c src/pool/adaptive.h src/pool/ceiling.c src/pool/ceiling.h \
	src/pool/controller.c src/pool/controller.h \
	src/pool/admit.h src/pool/blocked.c src/pool/blocked.h src/pool/executor.c \
	src/pool/executor.h src/pool/introspection.h \
	src/pool/loop_thread.c src/pool/loop_thread.h \
	src/pool/item.h src/pool/lane.c src/pool/pool.c src/pool/pool.h src/pool/presets.c \
	src/pool/queue.c src/pool/queue.h src/pool/run.c src/pool/run.h src/pool/settings.c \
	src/pool/settings.h src/pool/shared.c src/pool/shared.h src/pool/shed.c src/pool/shed.h \
	src/pool/shutdown.c src/pool/slot.c src/pool/slot.h src/pool/stats.c src/pool/stats.h \
	src/pool/submission_queue.c src/pool/submission_queue.h src/pool/task.c src/pool/task.h \
	src/pool/timing.c src/pool/timing.h src/pool/waiters.c src/pool/waiters.h \
	src/pool/worker.c src/pool/worker.h \
	src/pool/worker_state.c src/pool/worker_state.h src/pool/yield_limiter.h \
	src/pool/state_change.h
