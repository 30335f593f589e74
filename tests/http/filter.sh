#!/bin/sh
EVO_TEST_HTTP=filter exec tests/http/offload "$@"
