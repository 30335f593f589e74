/* A model of the calls on one open file: src/fs/{queue,schedule,batch,call,serial_lane}.c. Each
 * inline models the C function of a similar name; change them together.
 *
 * Each of LOOPS loops starts calls until there are CALLS in all. A call has any mode, and uses
 * either a pool or, if HAS_LANE, a serial lane. The pool may reject a call's first task. If
 * CANCELS, loop 0 may cancel all its calls at any point, as evo_scope_close() does.
 *
 * Properties: conflicting calls run in call order; the lane starts no task while an earlier call of
 * the lane is incomplete; no call starts behind an undelivered read at the position; the calls that
 * run despite a cancellation are a prefix; and every call completes exactly once, without a task.
 *
 * A critical section under the queue's lock is one step, and so is one under the pool's. Workers
 * are not modelled: any submitted task may start. Pollable files, second queue entries, teardown
 * and abandonment are covered by tests/fs only. */

#define NO_CALL CALLS
#define FOR_EACH_CALL(index) for (index : 0 .. CALLS - 1)

/* CONSUME is an exclusive call that keeps its entry until its result is delivered. */
mtype = { SHARED, FLUSH, WRITE, CONSUME };
mtype = { BLOCKED, READY, RUNNING, DONE };
mtype = { ABSENT, WAITING, AWAITING_FLUSH, GRANTED };
/* Where a call's item is. `has_task` is true in every location but NO_TASK. */
mtype = { NO_TASK, WITH_LOOP, IN_BACKLOG, IN_POOL, WITH_WORKER };

mtype mode[CALLS], state[CALLS], entry[CALLS] = ABSENT, task[CALLS] = NO_TASK;
bool in_lane[CALLS], on_first_loop[CALLS], is_marked[CALLS], was_skipped[CALLS], is_completed[CALLS];
byte leader[CALLS] = NO_CALL;
byte call_count, lane_owner = NO_CALL;
bool is_lane_admission_locked;
chan backlog = [CALLS] of { byte };

/* Scratch variables of one step. */
hidden byte i, j, granted_flush_count, granted_reader_count, granted_writer_count;
hidden byte is_stopped;

#define IS_WRITER(call) (mode[call] == WRITE || mode[call] == CONSUME)
#define MUST_FOLLOW(later, earlier) \
    (IS_WRITER(earlier) || mode[later] == CONSUME || (mode[later] == WRITE && mode[earlier] == SHARED))

inline complete_call(call) {
    assert(!is_completed[call]);
    is_completed[call] = true;
    if
    :: lane_owner == call -> lane_owner = NO_CALL
    :: else
    fi
}

/* A continuation bypasses the lane, whose slot the call holds. */
inline schedule_call(call) {
    if
    :: state[call] == READY && task[call] == NO_TASK && !is_marked[call] -> task[call] = IN_POOL
    :: else
    fi
}

inline grant_entry(call) {
    entry[call] = GRANTED;
    state[call] = READY;
    schedule_call(call)
}

inline advance_queue() {
    granted_flush_count = 0; granted_reader_count = 0; granted_writer_count = 0; is_stopped = false;
    FOR_EACH_CALL(i) {
        if
        :: entry[i] == GRANTED && mode[i] == FLUSH -> granted_flush_count++
        :: entry[i] == GRANTED && mode[i] == SHARED -> granted_reader_count++
        :: entry[i] == GRANTED && IS_WRITER(i) -> granted_writer_count++
        :: else
        fi
    }
    FOR_EACH_CALL(i) {
        if
        :: entry[i] == WAITING && !is_stopped ->
            if
            :: granted_writer_count || (IS_WRITER(i) && granted_reader_count) ||
               (mode[i] == CONSUME && granted_flush_count) ->
#ifndef NO_FIFO
                is_stopped = true
#else
                skip
#endif
            :: else ->
                if
                :: mode[i] == FLUSH -> entry[i] = AWAITING_FLUSH
                :: mode[i] == SHARED -> granted_reader_count++; grant_entry(i)
                :: else -> granted_writer_count++; grant_entry(i)
                fi
            fi
        :: else
        fi;
        if
        :: entry[i] == AWAITING_FLUSH && !granted_flush_count -> granted_flush_count++; grant_entry(i)
        :: else
        fi
    }
    skip /* Spin does not allow a d_step to end with a loop. */
}

inline finish_call(call, keeps_entry) {
    state[call] = DONE;
    entry[call] = (keeps_entry -> GRANTED : ABSENT);
    if
    :: task[call] == NO_TASK -> complete_call(call)
    :: else
    fi
}

inline end_task(call) {
    task[call] = NO_TASK;
    if
    :: state[call] == DONE -> complete_call(call)
#ifndef NO_RESCHEDULE
    :: state[call] == READY -> schedule_call(call)
#endif
    :: else
    fi
}

/* Starts `member` in the batch of `batch_leader`, and checks the order against every earlier call. */
inline start_call(member, batch_leader) {
    FOR_EACH_CALL(j) {
        if
        :: j < member && leader[j] != batch_leader ->
            assert(!MUST_FOLLOW(member, j) || state[j] == DONE);
            assert(!MUST_FOLLOW(member, j) || entry[j] == ABSENT);
            assert(!(on_first_loop[member] && was_skipped[j] && mode[j] == WRITE && mode[member] == WRITE));
            assert(!(in_lane[member] && in_lane[j] && on_first_loop[member] == on_first_loop[j] && state[j] != DONE))
        :: else
        fi
    }
    state[member] = RUNNING;
    entry[member] = GRANTED;
    leader[member] = batch_leader
}

inline gather_batch(call) {
    start_call(call, call);
    is_stopped = mode[call] != WRITE && mode[call] != FLUSH;
    FOR_EACH_CALL(i) {
        if
        :: !is_stopped && entry[i] == (mode[call] == FLUSH -> AWAITING_FLUSH : WAITING) ->
            if
            :: mode[i] == mode[call] && task[i] == NO_TASK && !is_marked[i] -> start_call(i, call)
            :: else -> is_stopped = mode[call] == WRITE
            fi
        :: else
        fi
    }
}

/* The life of the item of `call`. */
proctype run_tasks(byte call) {
end:
    do
    :: d_step {
        task[call] == IN_POOL ->
        task[call] = WITH_WORKER;
        if
        :: state[call] == READY && !is_marked[call] -> gather_batch(call)
#ifdef DROPS_MARKED_CALLS
        :: state[call] == READY && is_marked[call] ->
            was_skipped[call] = true; finish_call(call, false); advance_queue()
#endif
        :: else
        fi;
        skip
    };
    d_step {
        FOR_EACH_CALL(j) {
            if
            :: leader[j] == call -> leader[j] = NO_CALL; finish_call(j, mode[j] == CONSUME)
            :: else
            fi
        }
        advance_queue();
#ifdef NO_LANE_HOLD
        if
        :: lane_owner == call -> lane_owner = NO_CALL
        :: else
        fi;
#endif
        end_task(call)
    }
    /* The loop delivers the result of a read at the position. */
    :: d_step { is_completed[call] && entry[call] == GRANTED -> entry[call] = ABSENT; advance_queue() }
    od
}

active proctype promote_lane_backlog() {
end:
    do
    :: d_step { lane_owner == NO_CALL && nempty(backlog) -> backlog ? lane_owner; task[lane_owner] = IN_POOL }
    od
}

active [LOOPS] proctype run_loop() {
    byte call;
    bool uses_lane, was_ready;
    do
    :: atomic {
        call_count < CALLS ->
        if
        :: uses_lane = false
        :: HAS_LANE && !is_lane_admission_locked ->
            uses_lane = true;
#ifndef NO_LANE_ADMISSION_LOCK
            is_lane_admission_locked = true
#endif
        fi;
        call = call_count;
        call_count++;
        if
        :: mode[call] = SHARED
        :: mode[call] = FLUSH
        :: mode[call] = WRITE
        :: mode[call] = CONSUME
        fi;
        d_step {
            in_lane[call] = uses_lane; on_first_loop[call] = _pid == 1;
            state[call] = BLOCKED; entry[call] = WAITING; task[call] = WITH_LOOP;
            advance_queue();
            was_ready = state[call] == READY
        }
        run run_tasks(call)
    };
    atomic {
        if
        :: uses_lane -> task[call] = IN_BACKLOG; backlog ! call
        :: !uses_lane && was_ready -> task[call] = IN_POOL
        :: !uses_lane && !was_ready -> end_task(call)
        :: REJECTS -> d_step { finish_call(call, false); advance_queue(); end_task(call) }
        fi;
        is_lane_admission_locked = is_lane_admission_locked && !uses_lane;
        call = 0; uses_lane = false; was_ready = false
    }
    :: call_count == CALLS -> break
    od;
    if
    :: CANCELS && _pid == 1 ->
        FOR_EACH_CALL(call) { is_marked[call] = on_first_loop[call] }
        FOR_EACH_CALL(call) {
            d_step {
                if
                :: is_marked[call] && (state[call] == BLOCKED || state[call] == READY) ->
                    was_skipped[call] = true; finish_call(call, false); advance_queue()
                :: else
                fi;
                skip
            }
        }
    :: else
    fi;
    FOR_EACH_CALL(call) { is_completed[call] && entry[call] == ABSENT }
}
