/**
 * @file evoffload.h
 * Includes every header of the core library. The evhttp layer is in evoffload/http.h.
 */
#ifndef EVOFFLOAD_EVOFFLOAD_H
#define EVOFFLOAD_EVOFFLOAD_H

#include <evoffload/bridge.h>
#include <evoffload/control_flow.h>
#include <evoffload/coordination.h>
#include <evoffload/dns.h>
#include <evoffload/fs.h>
#include <evoffload/future.h>
#include <evoffload/job.h>
#include <evoffload/monitor.h>
#include <evoffload/os.h>
#include <evoffload/pool.h>
#include <evoffload/process.h>
#include <evoffload/schedule.h>
#include <evoffload/stats.h>
#include <evoffload/stream.h>
#include <evoffload/task.h>
#include <evoffload/testing.h>

#endif
