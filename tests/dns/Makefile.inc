check_PROGRAMS += tests/dns/dns_test
TESTS += tests/dns/dns_test
tests_dns_dns_test_SOURCES = tests/dns/resolver.c tests/dns/resolver.h tests/fs/outcome.c \
	tests/dns/results.c tests/dns/connect.c tests/dns/numeric.c tests/dns/deduplication.c
tests_dns_dns_test_CPPFLAGS = $(test_cppflags)
tests_dns_dns_test_LDADD = $(test_ldadd)
tests_dns_dns_test_LDFLAGS = $(test_ldflags) \
	-Wl,--wrap=getaddrinfo,--wrap=freeaddrinfo,--wrap=getnameinfo,--wrap=malloc,--wrap=calloc \
	-Wl,--wrap=bufferevent_getfd,--wrap=connect
