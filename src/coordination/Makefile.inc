header_HEADERS += include/evoffload/coordination.h
libevoffload_la_SOURCES += \
	src/coordination/batcher.c src/coordination/key_table.c src/coordination/key_table.h \
	src/coordination/keyed_mutex.c src/coordination/sequence.c src/coordination/shared_object.h \
	src/coordination/single_flight.c src/coordination/single_flight.h \
	src/coordination/siphash.c src/coordination/siphash.h src/os/entropy.h
