if HAVE_CXX17
check_PROGRAMS += tests/cxx/test_cxx
TESTS += tests/cxx/test_cxx

tests_cxx_test_cxx_CPPFLAGS = $(test_cppflags)
tests_cxx_test_cxx_CXXFLAGS = -std=c++17 -pthread -Wall -Wextra
tests_cxx_test_cxx_LDFLAGS = $(test_ldflags)
tests_cxx_test_cxx_LDADD = $(test_ldadd)
tests_cxx_test_cxx_SOURCES = tests/cxx/chains.cpp tests/cxx/combinators.cpp \
	tests/cxx/loop_fixture.hpp
endif

if HAVE_CXX20
check_PROGRAMS += tests/cxx/test_coroutines
TESTS += tests/cxx/test_coroutines

tests_cxx_test_coroutines_CPPFLAGS = $(test_cppflags)
tests_cxx_test_coroutines_CXXFLAGS = -std=c++20 -pthread -Wall -Wextra
tests_cxx_test_coroutines_LDFLAGS = $(test_ldflags)
tests_cxx_test_coroutines_LDADD = $(test_ldadd)
tests_cxx_test_coroutines_SOURCES = tests/cxx/coroutines.cpp tests/cxx/coroutine_lifetimes.cpp \
	tests/cxx/coroutine_fixture.hpp tests/cxx/loop_fixture.hpp

TESTS += tests/cxx/diagnostics.sh
AM_TESTS_ENVIRONMENT = export EVO_TEST_CXX='$(CXX) $(CPPFLAGS) $(EVENT_CFLAGS)';
endif
EXTRA_DIST += tests/cxx/diagnostics.sh
