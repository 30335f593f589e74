/* A user's program, in the common subset of C and C++. It prints 42. */
#include <event2/event.h>
#include <evoffload/evoffload.h>
#include <stdio.h>

static int multiply_number(evo_task *task, void *number)
{
    (void)task;
    *(int *)number *= 7;
    return 0;
}

static void print_result(int status, void *number)
{
    printf("%d\n", status == 0 ? *(int *)number : status);
}

int main(void)
{
    int number = 6;
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    evo_pool *pool = evo_pool_new(NULL);
    int status = evo_offload(bridge, pool, multiply_number, print_result, &number);
    event_base_dispatch(base);
    evo_bridge_free(bridge);
    evo_pool_free(pool);
    event_base_free(base);
    return status != 0;
}
