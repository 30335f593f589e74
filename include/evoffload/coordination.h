/**
 * @file coordination.h
 * Coordination between chains: keyed mutexes, sequences, batches and shared loads.
 *
 * A chain that waits for one of these objects occupies no thread.
 */
#ifndef EVOFFLOAD_COORDINATION_H
#define EVOFFLOAD_COORDINATION_H

#include <evoffload/future.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A FIFO mutex for each key, which a chain holds across stages. Any number of loops may share it.
 */
typedef struct evo_keyed_mutex evo_keyed_mutex;

/**
 * Create a keyed mutex. At most `max_waiters` chains wait for one key; 0 selects 4096. Memory
 * use is proportional to the keys that are locked. Keys are hashed with a secret seed, so they
 * may come from clients.
 *
 * Threads: any.
 *
 * Returns: a mutex to pass to evo_keyed_mutex_free(), or NULL with errno set.
 */
EVO_API EVO_MUST_USE evo_keyed_mutex *evo_keyed_mutex_new(size_t max_waiters);

/**
 * Release `mutex`, which may be NULL. Chains that hold or wait for a key continue.
 *
 * Threads: any.
 */
EVO_API void evo_keyed_mutex_free(evo_keyed_mutex *mutex);

/**
 * Start a chain that locks `key`, calls `start` on the loop, and unlocks `key` when the chain
 * from `start` has ended. That includes stages that still run after a timeout or a cancellation.
 * Stages that are added to the returned future do not hold `key`. `key` is copied.
 *
 * Chains get a key in the order of their calls to this function. A chain that is cancelled first
 * leaves the queue, and `start` is not called. If the loop of the chain that has `key` is not
 * running, the others wait until that loop resumes or its bridge is freed. If that chain waits for
 * a task that a shutdown has abandoned, even indirectly, `key` stays locked until the chain ends:
 * the waiting chains fail with EVO_ECANCELED, and new ones with EVO_ESHUTDOWN.
 *
 * The chain fails with EVO_EFULL if `max_waiters` chains are waiting for `key`, unless it has
 * `wait_for_capacity` (see evo_begin()). It fails with -EDEADLK if the callback that starts it
 * makes it part of a chain that holds `key`. To hold several keys, nest the calls, in the same
 * order of keys in every chain.
 *
 * Threads: the bridge's.
 *
 * Returns: a future with the status and value of the chain from `start`, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_with_key(evo_bridge *bridge, evo_keyed_mutex *mutex,
                                              const void *key, size_t key_length,
                                              evo_start_fn start, void *arg);

/** An order in which chains of one loop finish, such as the requests of a pipelined connection. */
typedef struct evo_sequence evo_sequence;

/**
 * Create a sequence for chains of `bridge`.
 *
 * Threads: the bridge's.
 *
 * Returns: a sequence to pass to evo_sequence_free(), or NULL with errno set.
 */
EVO_API EVO_MUST_USE evo_sequence *evo_sequence_new(evo_bridge *bridge);

/**
 * Release `sequence`, which may be NULL, before or after its bridge is freed. Its pending chains
 * keep their order.
 *
 * Threads: the bridge's.
 */
EVO_API void evo_sequence_free(evo_sequence *sequence);

/**
 * Make the rest of a chain wait until every chain that was added to `sequence` earlier has ended.
 * The stages added so far run concurrently with those chains. Later stages and the final callback
 * run in the order of the calls to this function, with the chain's status and value unchanged.
 *
 * A chain that fails or is cancelled keeps its position, so set timeouts before this call. Only
 * evo_bridge_free(), or a failure of this call, lets a chain end out of order. A chain fails with
 * -EDEADLK if it is part of a chain that precedes it in `sequence`. The chains behind one that
 * waits for an abandoned task wait for that task too, and block no loop and no drain.
 *
 * A sequence rejects nothing. It retains each waiting chain and its value, so limit the number of
 * chains that you keep pending.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_in_sequence(evo_future *future, evo_sequence *sequence);

/** Collects items from any number of loops, and processes them in one pool task for each batch. */
typedef struct evo_batcher evo_batcher;

/**
 * Processes `count` items, at least one, in the order of their evo_batch() calls. Each element of
 * `statuses` is initially 0, and becomes the status of the item at its index. A negative return
 * value, such as that of a failed commit, becomes the status of every item instead.
 */
typedef int (*evo_batch_fn)(evo_task *task, void *const *items, int *statuses, size_t count,
                            void *arg);

/** The limits of a batcher. */
typedef struct evo_batcher_config {
    /** The maximum number of items in one batch. Default 1024. */
    size_t max_batch_size;
    /** The maximum number of items that wait for a batch. Default 4096. */
    size_t queue_capacity;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[6];
} evo_batcher_config;

/**
 * Create a batcher that calls `process` on `pool`, which may be a lane. `config` may be NULL.
 *
 * One batch runs at a time. It consists of the items that are queued when a worker starts it, so
 * an idle batcher adds no delay, and batches grow with the load. The batcher has at most one task
 * in `pool`, which a full pool does not reject. That task has the label and the context of the
 * chain of its first item. If that item is cancelled while others are queued, the worker may be
 * the thread that calls its `destroy_context`.
 *
 * Threads: any.
 *
 * Returns: a batcher to pass to evo_batcher_free(), or NULL with errno set.
 */
EVO_API EVO_MUST_USE evo_batcher *evo_batcher_new(evo_pool *pool, evo_batch_fn process, void *arg,
                                                  const evo_batcher_config *config);

/**
 * Release `batcher`, which may be NULL. Its pending items are still processed, and its `arg` must
 * stay valid until their chains have ended.
 *
 * Threads: any.
 */
EVO_API void evo_batcher_free(evo_batcher *batcher);

/**
 * Start a chain that waits until `batcher` has processed `item`. `item` must stay valid until the
 * chain ends.
 *
 * Cancellation, evo_queue_deadline() and evo_shed_if_late() remove an item that is still queued.
 * Once its batch has started, the item gets the batch's result, and the task is not signalled.
 * The chain fails with EVO_EFULL if `queue_capacity` items are queued, unless it has
 * `wait_for_capacity` (see evo_begin()), and with EVO_ESHUTDOWN if the pool is closed to it.
 *
 * Threads: the bridge's.
 *
 * Returns: a future with the item's status and no value, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_batch(evo_bridge *bridge, evo_batcher *batcher, void *item);

/** Shares one load among the concurrent callers, on any loops, that pass the same key. */
typedef struct evo_single_flight evo_single_flight;

/** Loads the value of `key` on a pool, and passes it to evo_task_set_value(). Returns a status. */
typedef int (*evo_load_fn)(evo_task *task, const void *key, size_t key_length, void *arg);

/** The settings of a single-flight group. */
typedef struct evo_single_flight_config {
    /**
     * Returns a copy of, or a new reference to, a loaded value; or NULL, for which the caller gets
     * -ENOMEM. It runs on the worker, for every caller but one, and each result is released by the
     * value's destructor. If it is NULL, values must have no destructor, and callers share them.
     */
    void *(*copy_value)(const void *value);
    /** The maximum number of callers of one load. Default 4096. */
    size_t max_callers;
    /**
     * Set this if a load cannot stop early. A running load then stays available to new callers
     * after its last caller has left, so retries of a load that hangs occupy only one worker.
     */
    bool uninterruptible;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[6];
} evo_single_flight_config;

/**
 * Create a single-flight group that calls `load`. `config` may be NULL. A load can outlive its
 * callers and the group, so `arg` must stay valid until the pools that run loads are freed. Memory
 * use is proportional to the loads in progress, and keys may come from clients.
 *
 * Threads: any.
 *
 * Returns: a group to pass to evo_single_flight_free(), or NULL with errno set.
 */
EVO_API EVO_MUST_USE evo_single_flight *
evo_single_flight_new(evo_load_fn load, void *arg, const evo_single_flight_config *config);

/**
 * Release `flight`, which may be NULL. Loads in progress continue.
 *
 * Threads: any.
 */
EVO_API void evo_single_flight_free(evo_single_flight *flight);

/**
 * Start a chain that joins the load of `key` on `pool`, or submits one if none is in progress.
 * `key` is copied. Results are not cached, but a joined load may have begun before this call.
 *
 * A cancelled caller leaves immediately, and does not affect the others. When the last caller
 * leaves, the load is cancelled, and no loop waits for it to return. evo_queue_deadline() limits
 * how long one caller waits for the load to start. evo_shed_if_late() applies to a load that has
 * had only one caller. The task has the label and the context of its first caller.
 *
 * The chain fails with EVO_EFULL if `pool` is full or the load has `max_callers` callers. Neither
 * limit applies to a chain with `wait_for_capacity` (see evo_begin()), which shares loads only with
 * other such chains.
 *
 * Threads: the bridge's.
 *
 * Returns: a future with the load's status and the caller's own copy of its value, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_load_once(evo_bridge *bridge, evo_pool *pool,
                                               evo_single_flight *flight, const void *key,
                                               size_t key_length);

#ifdef __cplusplus
}
#endif
#endif
