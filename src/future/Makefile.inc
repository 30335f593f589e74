header_HEADERS += include/evoffload/control_flow.h include/evoffload/future.h
header_HEADERS += include/evoffload/combinators.hpp include/evoffload/coroutine.hpp
libevoffload_la_SOURCES += \
	src/future/abandon.c src/future/await.c \
	src/future/advance.c src/future/cancel.c src/future/chain.c src/future/chains.c \
	src/future/combine.c src/future/compose.c src/future/context.c src/future/context.h \
	src/future/deadline.c src/future/dispose.c src/future/drain.c \
	src/future/each.c src/future/failure.c src/future/future.h src/future/operation.c \
	src/future/operation.h src/future/pool_segment.c src/future/progress.c \
	src/future/promise.c src/future/promise.h src/future/renew.c \
	src/future/results.c src/future/results.h \
	src/future/retry.c src/future/retry.h src/future/scope.c src/future/stage.c src/future/stage.h \
	src/future/introspection.c src/future/introspection.h \
	src/future/records.c src/future/records.h src/future/timers.c src/future/tree.c
libevoffload_la_SOURCES += src/future/dispose.h src/future/repeat.c \
	src/future/repeat.h src/future/shield.c src/future/wrapper.h
