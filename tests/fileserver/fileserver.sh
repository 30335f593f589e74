#!/bin/sh
# A script, since the program starts servers of its own, which an emulator would not run.
exec tests/fileserver/fileserver "$@"
