#!/bin/sh
EVO_TEST_HTTP=tls-filter exec tests/http/offload "$@"
