/* Calls dlclose() on the library while one of its workers is running, as a plug-in host might. */
#include <dlfcn.h>
#include <evoffload/pool.h>
#include <semaphore.h>

static sem_t library_closed;
static sem_t second_task_ran;

static int wait_for_dlclose(evo_task *task, void *arg)
{
    (void)task;
    (void)arg;
    return sem_wait(&library_closed);
}

static int signal_completion(evo_task *task, void *arg)
{
    (void)task;
    (void)arg;
    return sem_post(&second_task_ran);
}

int main(void)
{
    void *library = dlopen("libevoffload.so.2", RTLD_NOW);
    if (!library || sem_init(&library_closed, 0, 0) != 0 || sem_init(&second_task_ran, 0, 0) != 0)
        return 1;
    __typeof__(evo_pool_new) *pool_new = dlsym(library, "evo_pool_new");
    __typeof__(evo_execute) *execute = dlsym(library, "evo_execute");
    evo_pool *pool = pool_new(&(evo_pool_config){.core_threads = 1});
    if (execute(pool, wait_for_dlclose, NULL) != 0 || execute(pool, signal_completion, NULL) != 0)
        return 1;
    dlclose(library);
    sem_post(&library_closed);
    return sem_wait(&second_task_ran);
}
