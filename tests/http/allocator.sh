#!/bin/sh
EVO_TEST_HTTP=allocator exec tests/http/offload "$@"
