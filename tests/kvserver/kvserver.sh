#!/bin/sh
# This wrapper is a script because the test starts servers as child processes, which an emulator
# would not run.
exec tests/kvserver/kvserver_test "$@"
