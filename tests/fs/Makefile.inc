check_PROGRAMS += tests/fs/fs_test
TESTS += tests/fs/fs_test
tests_fs_fs_test_SOURCES = $(guard_sources) tests/fs/loop_io.c \
	tests/fs/fault_injection.c tests/fs/fault_injection.h \
	tests/fs/directory.c tests/fs/directory.h \
	tests/fs/outcome.c tests/fs/outcome.h tests/fs/beneath.c \
	tests/fs/handles.c tests/fs/paths.c tests/fs/replace.c tests/fs/stream.c \
	tests/fs/fault_sweep.c tests/fs/order.c tests/fs/pollable.c tests/fs/transfers.c \
	tests/fs/unread.c tests/fs/durability.c tests/fs/records.c tests/fs/temporary.c \
	tests/fs/buffers.c tests/fs/merging.c tests/fs/teardown.c tests/fs/whole.c \
	tests/fs/pools.c tests/fs/two_paths.c tests/fs/buffer_cache.c \
	tests/fs/scheduling.c tests/fs/call_order.c tests/fs/interruptions.c
tests_fs_fs_test_CPPFLAGS = $(test_cppflags)
tests_fs_fs_test_LDADD = $(guard_ldadd)
tests_fs_fs_test_LDFLAGS = $(test_ldflags) $(guard_ldflags) \
	-Wl,--wrap=malloc,--wrap=realloc,--wrap=open64,--wrap=openat64,--wrap=close \
	-Wl,--wrap=read,--wrap=pread64,--wrap=write,--wrap=pwrite64 \
	-Wl,--wrap=fsync,--wrap=fdatasync,--wrap=fchown,--wrap=fchmod,--wrap=flistxattr \
	-Wl,--wrap=ftruncate64,--wrap=truncate64,--wrap=fstat64,--wrap=fstatat64 \
	-Wl,--wrap=rename,--wrap=renameat,--wrap=unlinkat,--wrap=mkdir,--wrap=readlink \
	-Wl,--wrap=readlinkat,--wrap=realpath,--wrap=opendir,--wrap=readdir64 \
	-Wl,--wrap=writev,--wrap=pwritev64,--wrap=sendfile64,--wrap=evo_os_open_beneath \
	-Wl,--wrap=open,--wrap=openat,--wrap=pread,--wrap=pwrite,--wrap=pwritev,--wrap=sendfile \
	-Wl,--wrap=ftruncate,--wrap=truncate,--wrap=fstat,--wrap=fstatat,--wrap=readdir \
	-Wl,--wrap=evo_os_stat,--wrap=poll \
	-Wl,--wrap=evbuffer_get_length,--wrap=evbuffer_remove_cb_entry

if HAVE_LIBUV
tests_fs_fs_test_SOURCES += tests/fs/libuv.c
tests_fs_fs_test_CPPFLAGS += $(LIBUV_CFLAGS)
tests_fs_fs_test_LDADD += $(LIBUV_LIBS)
endif

check_PROGRAMS += tests/fs/fuse_test
TESTS += tests/fs/fuse_test
tests_fs_fuse_test_SOURCES = tests/fs/fuse.c tests/fs/fuse_daemon.c tests/fs/fuse_daemon.h \
	tests/fs/outcome.c tests/fs/outcome.h $(guard_sources)
tests_fs_fuse_test_CPPFLAGS = $(test_cppflags)
tests_fs_fuse_test_LDADD = $(guard_ldadd)
tests_fs_fuse_test_LDFLAGS = $(test_ldflags) $(guard_ldflags)
