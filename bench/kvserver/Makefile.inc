EXTRA_DIST += bench/kvserver/run
