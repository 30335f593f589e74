/* A model of how a pool's workers sleep and wake:
 * src/pool/{adaptive,admit,executor,submission_queue,waiters,worker}.c and src/os/parker.c. Each inline models the C
 * function of a similar name; change them together.
 *
 * Properties: `in_flight_count` never exceeds THREADS + CAPACITY, and in any state where no process
 * is guaranteed to progress, a task is queued only if every thread that the limits allow is running
 * a task. Any task may block for ever, and so may a loop that has deferred a wake-up. The number of
 * submissions is unbounded. A task waits for capacity only while the pool is full; the model allows
 * one such task at a time.
 *
 * The `run` script defines THREADS (2 or 3), CORE, CAPACITY, CPUS, SUBMITTERS, SHUTS_DOWN and
 * DETAILED_PARKER (if 0, parking and waking are one step each).
 *
 * With ADAPTIVE, a sample may set any limit, and raises the limit by 1 once tasks have stalled. The
 * properties are the same, so the monitor must exist whenever the limit delays a task.
 *
 * Tasks are modelled as counts, and memory is sequentially consistent. Time is nondeterministic: a
 * spin, a poll interval or a keepalive may expire at any step, and a worker may miss
 * `work_available`. A critical section under the executor's lock is split into steps wherever a
 * concurrent push to the submission queue could change its result. */

#define NO_WORKER THREADS
#ifndef ADAPTIVE
#define ADAPTIVE 0
#endif
#ifndef MONITOR_THREAD_COUNT
#define MONITOR_THREAD_COUNT 1
#endif
#ifndef MONITOR_TIMES_OUT
#define MONITOR_TIMES_OUT true
#endif
#define MAX_IDLE_THREADS 2
#ifndef POLL_TIMES_OUT
#define POLL_TIMES_OUT true
#endif

mtype = { ABSENT, STARTING, RUNNING, SEARCHING, SLEEPING };
mtype = { EMPTY, PARKED, SIGNALLED };
mtype = { CLOSED, OPEN, OPEN_TO_LOOPS };

/* The submission queue's lock guards these, so each access is one atomic step. */
byte submission_count, submission_capacity;
mtype submission_state = CLOSED;

/* The executor's lock, and the variables that it guards. */
bool locked, shut_down, has_waiting_task;
byte in_flight_count, queued_count, searching_count, sleeping_count, thread_count, polling_worker = NO_WORKER;
byte concurrency_limit = (ADAPTIVE -> 1 : 255), monitor = NO_WORKER;
mtype state[THREADS] = ABSENT;

mtype parker[THREADS] = EMPTY;
bool in_kernel[THREADS];

/* Once this is set, no task returns and no submitter starts an operation. */
bool stalled;

#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define MAX(a, b) ((a) > (b) -> (a) : (b))
#define grow_first (CORE == 0 || ADAPTIVE)
#define running_count (in_flight_count - queued_count)
#define is_at_limit (running_count >= concurrency_limit)
#define startable_count (is_at_limit -> 0 : MIN(in_flight_count, concurrency_limit) - running_count)
#define max_thread_count \
    (ADAPTIVE -> MIN(MIN(MAX(concurrency_limit, running_count) + MONITOR_THREAD_COUNT, running_count + MAX_IDLE_THREADS), THREADS) : THREADS)
#define max_in_flight (thread_count >= max_thread_count || (!grow_first && thread_count >= CORE) -> (ADAPTIVE -> THREADS : thread_count) + CAPACITY : thread_count)
#define get_target_thread_count(task_count) \
    MIN((grow_first -> (task_count) : MAX(MIN(task_count, CORE), (task_count) - CAPACITY)), max_thread_count)
#define target_searching_count (CPUS > MAX(running_count, 1) -> 2 : 1)
#define needed_count (is_at_limit && queued_count && monitor == NO_WORKER -> 1 : startable_count)
#define needs_wakeup (searching_count < MIN(needed_count, target_searching_count) && sleeping_count)
#define next_submission_state \
    (shut_down || has_waiting_task -> CLOSED : (searching_count || !sleeping_count || (is_at_limit && monitor != NO_WORKER) -> OPEN : (polling_worker != NO_WORKER -> OPEN_TO_LOOPS : CLOSED)))

/* Use only inside an atomic step. */
inline lock_executor() { !locked -> locked = true }

inline submission_queue_set_state(new_state) {
    d_step {
        submission_state = new_state;
        queued_count = queued_count + submission_count;
        in_flight_count = in_flight_count + submission_count;
        submission_count = 0;
        submission_capacity = (submission_state == CLOSED -> 0 : MAX(max_in_flight - in_flight_count, 0));
        assert(in_flight_count <= THREADS + CAPACITY)
    }
}

inline mark_searching(worker_index) {
    state[worker_index] = SEARCHING;
    sleeping_count--;
    searching_count++;
    monitor = (monitor == worker_index -> NO_WORKER : monitor);
    polling_worker = (polling_worker == worker_index -> NO_WORKER : polling_worker)
}

/* Chooses any sleeping worker, which covers every wake-up order. */
inline signal_one_worker() {
    atomic {
        if
        :: state[0] == SLEEPING -> worker_to_wake = 0
        :: state[1] == SLEEPING -> worker_to_wake = 1
        :: state[THREADS - 1] == SLEEPING -> worker_to_wake = THREADS - 1
        fi;
        mark_searching(worker_to_wake);
#if DETAILED_PARKER
        if
        :: parker[worker_to_wake] == PARKED -> parker[worker_to_wake] = SIGNALLED
        :: else -> parker[worker_to_wake] = SIGNALLED; worker_to_wake = NO_WORKER
        fi
#else
        worker_to_wake = NO_WORKER
#endif
    }
}

#if DETAILED_PARKER
inline parker_finish_wake() {
    atomic { if :: worker_to_wake != NO_WORKER -> in_kernel[worker_to_wake] = false :: else fi; worker_to_wake = NO_WORKER }
}
#else
#define parker_finish_wake()
#endif

inline unlock_and_deliver(is_loop) {
    do
    :: atomic {
            if
            :: !has_signalled && needs_wakeup && is_loop && polling_worker != NO_WORKER -> has_deferred_wakeup = true
            :: !has_signalled && needs_wakeup && !(is_loop && polling_worker != NO_WORKER) -> signal_one_worker(); has_signalled = true
            :: else
            fi;
            if
            :: submission_state == next_submission_state -> has_signalled = false; locked = false; break
            :: else ->
                submission_queue_set_state(next_submission_state);
#ifdef NO_RECHECK
                has_signalled = false; locked = false; break
#endif
            fi
        }
    od;
    parker_finish_wake()
}

inline grow_for_tasks(task_count) {
    d_step {
        do
        :: thread_count < get_target_thread_count(task_count) ->
            do :: state[free_index] != ABSENT -> free_index++ :: else -> break od;
            state[free_index] = STARTING;
            free_index = 0;
            thread_count++
        :: else -> break
        od;
        skip /* A `break` must not jump out of the d_step. */
    }
}

inline take_sample() {
    submission_queue_set_state(CLOSED);
    if
    :: concurrency_limit < THREADS -> concurrency_limit++
    :: concurrency_limit > 1 && !stalled -> concurrency_limit--
    :: concurrency_limit == THREADS || !stalled
    fi;
    grow_for_tasks(in_flight_count)
}

inline wake_all() {
    do :: sleeping_count -> signal_one_worker(); parker_finish_wake() :: else -> break od
}

inline admit_item(is_loop) {
    if
    :: atomic {
            !stalled && submission_count < submission_capacity && (submission_state == OPEN || is_loop) ->
            submission_count++;
            has_deferred_wakeup = has_deferred_wakeup || submission_state == OPEN_TO_LOOPS
        }
    :: /* The locked path is always enabled, since the push may have failed in an earlier state. */
        atomic {
            !stalled && !locked -> lock_executor();
            submission_queue_set_state(CLOSED);
            if
            :: !shut_down && in_flight_count < THREADS + CAPACITY -> grow_for_tasks(in_flight_count + 1); in_flight_count++; queued_count++
            :: else -> if :: !shut_down -> has_waiting_task = true :: skip fi
            fi
        };
        unlock_and_deliver(is_loop)
    fi
}

inline serve_waiters() {
    if
    :: has_waiting_task -> has_waiting_task = false; submission_queue_set_state(CLOSED); grow_for_tasks(in_flight_count + 1); in_flight_count++; queued_count++; assert(in_flight_count <= THREADS + CAPACITY)
    :: else
    fi
}

active [SUBMITTERS] proctype submitter() {
    byte worker_to_wake = NO_WORKER, free_index;
    bool has_signalled, has_deferred_wakeup;
end_stalled:
    do
    :: admit_item(true)
    :: admit_item(false)
    :: atomic { has_deferred_wakeup && !stalled && !locked -> lock_executor(); has_deferred_wakeup = false; submission_queue_set_state(CLOSED) }; unlock_and_deliver(false)
    :: atomic {
            SHUTS_DOWN && !shut_down && !stalled && !locked ->
            lock_executor();
            submission_queue_set_state(CLOSED);
            shut_down = true;
            wake_all()
        };
        unlock_and_deliver(false)
    od
}

/* If `has_deadline` is set, the wait is guaranteed to end. */
inline parker_park() {
#if DETAILED_PARKER
    /* The kernel checks the state as it puts the thread to sleep. */
    d_step { in_kernel[self_index] = parker[self_index] != SIGNALLED; parker[self_index] = (in_kernel[self_index] -> PARKED : EMPTY) };
end_asleep:
    atomic { !in_kernel[self_index] || has_deadline -> in_kernel[self_index] = false; parker[self_index] = EMPTY }
#else
    skip;
end_asleep:
    state[self_index] != SLEEPING || has_deadline
#endif
}

active [THREADS] proctype worker() {
    byte self_index = _pid - SUBMITTERS, worker_to_wake = NO_WORKER, free_index;
    bool has_signalled, has_deferred_wakeup, has_task, has_deadline;
end_absent:
    atomic { state[self_index] == STARTING && !locked -> state[self_index] = SEARCHING; searching_count++ };
    do
    :: atomic {
            lock_executor();
            has_deadline = false;
            if
            :: monitor == self_index -> mark_searching(self_index); take_sample()
            :: monitor != self_index && state[self_index] == SLEEPING -> mark_searching(self_index)
            :: state[self_index] != SLEEPING -> if :: ADAPTIVE && !stalled -> take_sample() :: skip fi
            fi;
            if :: !queued_count && !is_at_limit -> submission_queue_set_state(submission_state) :: skip fi;
            if
            :: queued_count && !is_at_limit ->
                queued_count--; state[self_index] = RUNNING; searching_count--;
                if :: ADAPTIVE && thread_count < max_thread_count -> submission_queue_set_state(CLOSED); grow_for_tasks(in_flight_count) :: else fi
            :: !queued_count && shut_down -> searching_count--; wake_all(); break
            :: (!queued_count || (is_at_limit && monitor != NO_WORKER)) && !shut_down && thread_count > CORE -> searching_count--; break
            :: queued_count && is_at_limit && monitor == NO_WORKER ->
                state[self_index] = SLEEPING; searching_count--; sleeping_count++;
                monitor = self_index; has_deadline = MONITOR_TIMES_OUT
            :: (!queued_count && !shut_down) || (queued_count && is_at_limit && monitor != NO_WORKER) ->
                state[self_index] = SLEEPING; searching_count--; sleeping_count++;
                /* A keepalive is too long to count as guaranteed progress, so the exit branch above
                 * models it. */
                if :: polling_worker == NO_WORKER -> polling_worker = self_index; has_deadline = POLL_TIMES_OUT :: skip fi
            fi;
            has_task = state[self_index] == RUNNING
        };
        if
        :: has_task ->
#ifdef NO_CHAINED_WAKEUP
            locked = false;
#else
            unlock_and_deliver(false);
#endif
end_blocked:
            atomic { !locked && !stalled -> lock_executor(); has_task = false; state[self_index] = SEARCHING; searching_count++; in_flight_count--; serve_waiters() };
            unlock_and_deliver(false) /* Also models the delivery, or a spin. */
        :: else -> unlock_and_deliver(false); parker_park()
        fi
    od;
    atomic { submission_queue_set_state(CLOSED); state[self_index] = ABSENT; thread_count--; grow_for_tasks(in_flight_count) };
    unlock_and_deliver(false);
    goto end_absent
}

active proctype observer() {
    bool task_starves;
    stalled = true;
    timeout;
    task_starves = (queued_count || submission_count) && (sleeping_count || thread_count < (ADAPTIVE -> THREADS : get_target_thread_count(in_flight_count + submission_count)));
    task_starves = task_starves || (has_waiting_task && in_flight_count < THREADS + CAPACITY);
    assert(!task_starves)
}
