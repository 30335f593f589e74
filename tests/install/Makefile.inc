EXTRA_DIST += tests/install/installed.sh tests/install/CMakeLists.txt tests/install/core.c \
	tests/install/http.c tests/install/unload.c tests/install/chain.cpp tests/install/exports.sh \
	tests/install/coroutine.cpp
TESTS += tests/install/exports.sh

installcheck-local:
	CC='$(CC)' CXX='$(CXX)' $(srcdir)/tests/install/installed.sh '$(DESTDIR)' '$(libdir)' \
		'$(includedir)' '$(installed_man3dir)'
