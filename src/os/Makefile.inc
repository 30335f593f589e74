header_HEADERS += include/evoffload/os.h
libevoffload_la_SOURCES += \
	src/os/cgroup.c src/os/cgroup.h src/os/clock.h src/os/compiler.h src/os/cpu.c src/os/cpu.h \
	src/os/kernel_file.h src/os/parker.c src/os/parker.h src/os/probe.h src/os/process.c \
	src/os/process.h src/os/spin.c src/os/spin.h src/os/sync.c src/os/sync.h src/os/scheduling.c src/os/scheduling.h \
	src/os/cpu_usage.c src/os/cpu_usage.h src/os/thread.c \
	src/os/thread.h src/os/wakefd.c src/os/wakefd.h src/os/system.h src/os/errors.h \
	src/os/loader.c src/os/loader.h src/os/pipe.h src/os/attributes.c src/os/attributes.h
