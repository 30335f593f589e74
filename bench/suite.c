#include "suite.h"

#include "workloads/workload.h"

#include <evoffload/evoffload.h>

const contestant contestants[MAX_CONTESTANTS + 1] = {
    {"evoffload", &peer_evoffload, .rows = BASIC_ROWS},
    {"chain", &peer_chain, .rows = BASIC_ROWS},
    {"adaptive", &peer_evoffload, ALL_ROWS, .pool_config = &(evo_pool_config){.adaptive = true}},
    {"fixed-4", &peer_evoffload, SIZING_ROWS, .thread_count = 4},
    {"fixed-8", &peer_evoffload, SIZING_ROWS, .thread_count = 8},
    {"fixed-16", &peer_evoffload, SIZING_ROWS, .thread_count = 16},
    {"fixed-32", &peer_evoffload, SIZING_ROWS, .thread_count = 32},
    {"fixed-64", &peer_evoffload, SIZING_ROWS, .thread_count = 64},
    {"fixed-128", &peer_evoffload, SIZING_ROWS, .thread_count = 128},
    {"handwritten", &peer_handwritten, .rows = BASIC_ROWS},
#ifdef HAVE_LIBUV
    {"libuv", &peer_libuv, .rows = BASIC_ROWS},
    {"libuv-4", &peer_libuv, SIZING_ROWS, .thread_count = 4},
    {"libuv-8", &peer_libuv, SIZING_ROWS, .thread_count = 8},
    {"libuv-16", &peer_libuv, SIZING_ROWS, .thread_count = 16},
    {"libuv-32", &peer_libuv, SIZING_ROWS, .thread_count = 32},
    {"libuv-64", &peer_libuv, SIZING_ROWS, .thread_count = 64},
    {"libuv-128", &peer_libuv, SIZING_ROWS, .thread_count = 128},
#endif
#ifdef HAVE_LIBDISPATCH
    {"libdispatch", &peer_libdispatch, .rows = SIZING_ROWS},
#endif
    {"inline", &peer_inline, .rows = BASIC_ROWS},
    {"bare", &peer_bare, .rows = BASIC_ROWS},
};

/* Positional fields: name, run_load, operation, thread_count, in_flight_count, submitter_count. */
static const row server_rows[] = {
    {"server-2us-1", run_server_load, OP_OFFLOAD, 4, 1, 1, .compute_us = 2},
    {"server-2us-8", run_server_load, OP_OFFLOAD, 4, 8, 1, .compute_us = 2},
    {"server-2us-8-serial", run_server_load, OP_OFFLOAD, 1, 8, 1, .compute_us = 2},
    {"server-2us-64", run_server_load, OP_OFFLOAD, 4, 64, 1, .compute_us = 2},
    {"server-2us-800", run_server_load, OP_OFFLOAD, 4, 800, 1, .compute_us = 2},
    {"server-20us-1", run_server_load, OP_OFFLOAD, 4, 1, 1, .compute_us = 20},
    {"server-20us-8", run_server_load, OP_OFFLOAD, 4, 8, 1, .compute_us = 20},
    {"server-20us-64", run_server_load, OP_OFFLOAD, 4, 64, 1, .compute_us = 20},
    {"server-200us-1", run_server_load, OP_OFFLOAD, 4, 1, 1, .compute_us = 200},
    {"server-200us-8", run_server_load, OP_OFFLOAD, 4, 8, 1, .compute_us = 200},
    {"server-200us-64", run_server_load, OP_OFFLOAD, 4, 64, 1, .compute_us = 200},
    {"server-sleep-1", run_server_load, OP_OFFLOAD, 4, 1, 1, .sleep_us = 100},
    {"server-sleep-8", run_server_load, OP_OFFLOAD, 4, 8, 1, .sleep_us = 100},
    {"server-sleep-64", run_server_load, OP_OFFLOAD, 4, 64, 1, .sleep_us = 100},
    {0},
};

static const row mix_rows[] = {
    {"mix-30-100us-16x256", run_closed_loop_load, OP_OFFLOAD, 16, 256, 1, .sleep_group_size = 30,
     .sleep_us = 100},
    {"mix-10-100us-16x256", run_closed_loop_load, OP_OFFLOAD, 16, 256, 1, .sleep_group_size = 10,
     .sleep_us = 100},
    {"mix-20-100us-16x64", run_closed_loop_load, OP_OFFLOAD, 16, 64, 1, .sleep_group_size = 20,
     .sleep_us = 100},
    {"mix-4-30us-4x16", run_closed_loop_load, OP_OFFLOAD, 4, 16, 1, .sleep_group_size = 4,
     .sleep_us = 30},
    {"mix-4-1ms-64x256", run_closed_loop_load, OP_OFFLOAD, 64, 256, 1, .sleep_group_size = 4,
     .sleep_us = 1000},
    {"mix-100-30us-4x64", run_closed_loop_load, OP_OFFLOAD, 4, 64, 1, .sleep_group_size = 100,
     .sleep_us = 30},
    {"mix-100-1ms-64x1024", run_closed_loop_load, OP_OFFLOAD, 64, 1024, 1, .sleep_group_size = 100,
     .sleep_us = 1000},
    {"mix-1000-1ms-8x16", run_closed_loop_load, OP_OFFLOAD, 8, 16, 1, .sleep_group_size = 1000,
     .sleep_us = 1000},
    {"mix-1000-10ms-32x1024", run_closed_loop_load, OP_OFFLOAD, 32, 1024, 1,
     .sleep_group_size = 1000, .sleep_us = 10000},
    {0},
};

static const row uniform_rows[] = {
    {"stream", run_closed_loop_load, OP_OFFLOAD, 4, 1024, .submitter_count = 1},
    {"window", run_closed_loop_load, OP_OFFLOAD, 4, 16, .submitter_count = 1},
    {"round-trip", run_closed_loop_load, OP_OFFLOAD, 4, 1, .submitter_count = 1},
    {"wide", run_closed_loop_load, OP_OFFLOAD, 64, 256, .submitter_count = 1},
    {"blocking", run_closed_loop_load, OP_OFFLOAD, 64, 256, 1, .sleep_us = 200},
    {"cpu-1us", run_closed_loop_load, OP_OFFLOAD, 4, 256, 1, .compute_us = 1},
    {"cpu-5us", run_closed_loop_load, OP_OFFLOAD, 4, 256, 1, .compute_us = 5},
    {"cpu-100us", run_closed_loop_load, OP_OFFLOAD, 4, 256, 1, .compute_us = 100},
    {"loops-2", run_closed_loop_load, OP_OFFLOAD, 4, 1024, .submitter_count = 2},
    {"loops-8", run_closed_loop_load, OP_OFFLOAD, 4, 1024, .submitter_count = 8},
    {"execute", run_producer_load, OP_EXECUTE, 4, 1024, .submitter_count = 2},
    {"lock-ceiling", run_resubmit_load, OP_EXECUTE, 4, 32, .submitter_count = 1},
    {"post", run_producer_load, OP_POST, 4, 1024, .submitter_count = 2},
    {"sparse", run_sparse_load, OP_OFFLOAD, 4, 1, .submitter_count = 1},
    {0},
};

static const row io_rows[] = {
    {"read-1", run_closed_loop_load, OP_READ, 0, 1, .submitter_count = 1},
    {"read-8", run_closed_loop_load, OP_READ, 0, 8, .submitter_count = 1},
    {"read-64", run_closed_loop_load, OP_READ, 0, 64, .submitter_count = 1},
    {"stat-1", run_closed_loop_load, OP_STAT, 0, 1, .submitter_count = 1},
    {"stat-8", run_closed_loop_load, OP_STAT, 0, 8, .submitter_count = 1},
    {"stat-64", run_closed_loop_load, OP_STAT, 0, 64, .submitter_count = 1},
    {"open-read-close-1", run_closed_loop_load, OP_OPEN_READ_CLOSE, 0, 1, .submitter_count = 1},
    {"open-read-close-8", run_closed_loop_load, OP_OPEN_READ_CLOSE, 0, 8, .submitter_count = 1},
    {"open-read-close-64", run_closed_loop_load, OP_OPEN_READ_CLOSE, 0, 64, .submitter_count = 1},
    {"open-read-close-50k-64", run_closed_loop_load, OP_OPEN_READ_CLOSE, 0, 64, 1,
     .file_size = 50000},
    {"open-read-close-3m-8", run_closed_loop_load, OP_OPEN_READ_CLOSE, 0, 8, 1,
     .file_size = 3000000},
    {"read-file-1", run_closed_loop_load, OP_READ_FILE, 0, 1, .submitter_count = 1},
    {"read-file-8", run_closed_loop_load, OP_READ_FILE, 0, 8, .submitter_count = 1},
    {"read-file-64", run_closed_loop_load, OP_READ_FILE, 0, 64, .submitter_count = 1},
    {"read-file-300b-64", run_closed_loop_load, OP_READ_FILE, 0, 64, 1, .file_size = 300},
    {"read-file-50k-64", run_closed_loop_load, OP_READ_FILE, 0, 64, 1, .file_size = 50000},
    {"read-file-700k-8", run_closed_loop_load, OP_READ_FILE, 0, 8, 1, .file_size = 700000},
    {"read-file-3m-8", run_closed_loop_load, OP_READ_FILE, 0, 8, 1, .file_size = 3000000},
    {"serve-file-8", run_server_load, OP_READ_FILE, 0, 8, .submitter_count = 1},
    {"serve-file-64", run_server_load, OP_READ_FILE, 0, 64, .submitter_count = 1},
    {"append-1", run_closed_loop_load, OP_APPEND, 0, 1, .submitter_count = 1},
    {"append-64", run_closed_loop_load, OP_APPEND, 0, 64, .submitter_count = 1},
    {"append-sync-64", run_closed_loop_load, OP_APPEND_SYNC, 0, 64, .submitter_count = 1},
    {"cold-1", run_closed_loop_load, OP_READ_COLD, 16, 1, 1, .file_size = 64 << 20},
    {"cold-64", run_closed_loop_load, OP_READ_COLD, 16, 64, 1, .file_size = 64 << 20},
    {"resolve-1", run_closed_loop_load, OP_RESOLVE, 0, 1, .submitter_count = 1},
    /* libuv uses at most half of its threads for lookups, so its default of 4 would be the
     * bottleneck. */
    {"resolve-64", run_closed_loop_load, OP_RESOLVE, 16, 64, .submitter_count = 1},
    {"stages-1", run_closed_loop_load, OP_PIPELINE, 4, 1, .submitter_count = 1},
    {"stages-1024", run_closed_loop_load, OP_PIPELINE, 4, 1024, .submitter_count = 1},
    {0},
};

static const row sizing_rows[] = {
    {"sizing-compute", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .compute_us = 1000,
     .workload = &workload_synthetic, .plot_title = "Computing"},
    {"sizing-block", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .compute_us = 20, .sleep_us = 2000,
     .workload = &workload_synthetic, .plot_title = "Blocking"},
    {"sizing-both", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .compute_us = 200, .sleep_us = 2000,
     .workload = &workload_synthetic, .plot_title = "Both in each job"},
    {"sizing-alternate", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .compute_us = 20, .sleep_us = 2000,
     .workload = &workload_alternating, .plot_title = "Alternating each second"},
    {"sizing-permits", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .compute_us = 20, .sleep_us = 2000,
     .workload = &workload_permits, .plot_title = "Blocking, behind 8 permits"},
    {"sizing-busy", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .compute_us = 1000,
     .workload = &workload_synthetic, .has_busy_processes = true,
     .plot_title = "Beside busy processes"},
    {"sizing-server", run_server_load, OP_OFFLOAD, 0, 256, 1, .compute_us = 500, .sleep_us = 2000,
     .workload = &workload_synthetic},
#ifdef HAVE_ZLIB
    {"sizing-zlib", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .workload = &workload_zlib},
#endif
#ifdef HAVE_LIBCRYPTO
    {"sizing-pbkdf2", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .workload = &workload_pbkdf2},
#endif
#ifdef HAVE_SQLITE
    {"sizing-sqlite", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .workload = &workload_sqlite},
#endif
    {"sizing-uncached", run_sizing_load, OP_OFFLOAD, 0, 512, 1, .file_size = 64 << 20,
     .workload = &workload_uncached},
    {0},
};

const section sections[] = {
    {"A server with one job for each request", server_rows, 5, 0.2},
    {"Short jobs, some of which block", mix_rows, 5, 0.2},
    {"Jobs of equal duration", uniform_rows, 5, 0.2},
    {"Files, lookups and chains", io_rows, 5, 0.2},
    {"Pool size, throughput and loop latency", sizing_rows, 3, 0.4},
    {0},
};

bool supports_row(const contestant *candidate, const row *benchmark)
{
    const peer *implementation = candidate->peer;
    bool server_only = implementation->role == ROLE_CHAIN || implementation->role == ROLE_INLINE;
    return (candidate->rows & (benchmark->workload ? SIZING_ROWS : BASIC_ROWS)) &&
           implementation->start[benchmark->operation] &&
           (benchmark->run_load == run_server_load ? implementation->watch != NULL : !server_only);
}
