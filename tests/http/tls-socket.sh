#!/bin/sh
EVO_TEST_HTTP=tls-socket exec tests/http/offload "$@"
