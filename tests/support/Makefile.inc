# To run under tests/support/loop_io_guard.h, a program adds $(guard_sources) and $(guard_ldflags),
# and links the guarded archives instead of libevoffload.la and libevoffload_http.la.
guard_sources = tests/support/loop_io_guard.c tests/support/loop_io_guard.h
guard_ldflags = -Wl,--wrap=evo_file_adopt
guard_ldadd = tests/libsupport.la tests/libevoffload_guarded.a $(EVENT_LIBS) $(CUNIT_LIBS)
guard_script = tests/support/guard-loop-io.sh
guard_command = $(srcdir)/$(guard_script) "$$($(CC) -print-prog-name=objcopy)"
guard_inputs = $(guard_script) tests/support/loop_io_guard.c
EXTRA_DIST += $(guard_script)
CLEANFILES += tests/libevoffload_guarded.a tests/libevoffload_http_guarded.a

tests/libevoffload_guarded.a: libevoffload.la $(guard_inputs)
	$(AM_V_GEN)$(MKDIR_P) tests && $(guard_command) .libs/libevoffload.a $@
tests/libevoffload_http_guarded.a: libevoffload_http.la $(guard_inputs)
	$(AM_V_GEN)$(MKDIR_P) tests && $(guard_command) .libs/libevoffload_http.a $@
