cmakedir = $(libdir)/cmake/evoffload
cmake_DATA = cmake/evoffload-config.cmake cmake/evoffload-config-version.cmake
cmake_templates = cmake/evoffload-config.cmake.in cmake/evoffload-config-version.cmake.in
EXTRA_DIST += $(cmake_templates)
CLEANFILES += $(cmake_DATA)

# Substituted by make, because configure leaves ${prefix} unexpanded in directory names.
$(cmake_DATA): $(cmake_templates) Makefile
	$(AM_V_GEN)$(MKDIR_P) cmake && sed -e 's|[@]VERSION@|$(VERSION)|' -e 's|[@]LIBS@|$(LIBS)|' \
		-e 's|[@]libdir@|$(libdir)|' -e 's|[@]includedir@|$(includedir)|' $(srcdir)/$@.in >$@
