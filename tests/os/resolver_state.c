/* glibc's per-thread resolver state in a forked child. */
#include "support/await.h"

#ifdef __GLIBC__
#include "os/thread.h"

#include <resolv.h>

static void *check_and_initialize_resolver_state(void *unused)
{
    evo_thread_begin("resolver");
    /* A nonzero `nscount` makes the thread take the resolver's lock when it exits. */
    CHECK_EQ(_res.nscount, 0);
    CHECK_EQ(res_init(), 0);
    CHECK(_res.nscount > 0);
    return unused;
}

ISOLATED_TEST(a_thread_of_a_forked_child_inherits_no_resolver_state_from_a_reused_stack)
{
    run_on_new_thread(check_and_initialize_resolver_state, NULL);
    run_on_new_thread(check_and_initialize_resolver_state, NULL);
}
#endif
