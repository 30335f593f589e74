#include "os/thread.h"

#include "os/loader.h"
#include "os/process.h"

#include <errno.h>
#include <evoffload/os.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if EVO_LINUX_EXTRAS
#include <sys/syscall.h>
#elif defined(__APPLE__)
#include <mach/mach.h>
#elif defined(__OpenBSD__)
#include <pthread_np.h>
#endif

#ifdef __GLIBC__
#include <resolv.h>
#undef p_type /* Before glibc 2.34, this macro renames a field of <elf.h> in the amalgamation. */
#endif

struct start_request {
    pthread_t *thread;
    size_t stack_size;
    void *(*run)(void *);
    void *arg;
    int status; /* EVO_EPENDING until the spawner has handled the request. */
};

/* A thread with default scheduling that calls pthread_create() for threads with a custom affinity
 * or nice value. */
struct spawner {
    pthread_t thread;
    size_t client_count;  /* Guarded by EVO_GLOBAL_SPAWNER. */
    pthread_mutex_t lock; /* Guards the following fields. */
    pthread_cond_t changed;
    struct start_request *request;
    bool is_stopping;
};

static struct spawner *shared_spawner; /* Guarded by EVO_GLOBAL_SPAWNER. */
static _Thread_local struct spawner *thread_spawner;
static _Thread_local bool has_blocked_signals;
static size_t tls_size;

static void reset_thread_state_in_child(void)
{
    shared_spawner = thread_spawner = NULL;
    if (!has_blocked_signals)
        return;
    has_blocked_signals = false;
    sigset_t no_signals;
    sigemptyset(&no_signals);
    pthread_sigmask(SIG_SETMASK, &no_signals, NULL);
}

__attribute__((constructor)) static void init_thread_support(void)
{
    tls_size = evo_get_tls_size();
    pthread_atfork(NULL, NULL, reset_thread_state_in_child);
}

static int create_thread(const struct start_request *request)
{
    /* A fault whose signal is blocked kills the process without running the handler. */
    static const int unblocked_signals[] = {SIGSEGV, SIGBUS, SIGFPE,  SIGILL,
                                            SIGTRAP, SIGSYS, SIGABRT, SIGPROF};
    sigset_t blocked_signals;
    sigset_t saved_mask;
    sigfillset(&blocked_signals);
    for (size_t i = 0; i < sizeof unblocked_signals / sizeof *unblocked_signals; i++)
        sigdelset(&blocked_signals, unblocked_signals[i]);

    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = EVO_MAX(request->stack_size, (size_t)PTHREAD_STACK_MIN) + tls_size;
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error)
        return -error;
    error = pthread_attr_setstacksize(&attributes, (size + page_size - 1) / page_size * page_size);
    if (!error) {
        pthread_sigmask(SIG_SETMASK, &blocked_signals, &saved_mask);
        error = pthread_create(request->thread, &attributes, request->run, request->arg);
        pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
    }
    pthread_attr_destroy(&attributes);
    return -error;
}

static void *serve_requests(void *spawner_pointer)
{
    struct spawner *spawner = spawner_pointer;
    evo_thread_begin("evo-spawner");
    pthread_mutex_lock(&spawner->lock);
    while (!spawner->is_stopping) {
        if (spawner->request) {
            spawner->request->status = create_thread(spawner->request);
            spawner->request = NULL;
            pthread_cond_broadcast(&spawner->changed);
        }
        pthread_cond_wait(&spawner->changed, &spawner->lock);
    }
    pthread_mutex_unlock(&spawner->lock);
    return NULL;
}

int evo_thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *arg)
{
    struct start_request request = {thread, stack_size, run, arg, EVO_EPENDING};
    struct spawner *spawner = thread_spawner;
    if (!spawner)
        return create_thread(&request);
    pthread_mutex_lock(&spawner->lock);
    while (spawner->request)
        pthread_cond_wait(&spawner->changed, &spawner->lock);
    spawner->request = &request;
    pthread_cond_broadcast(&spawner->changed);
    while (request.status == EVO_EPENDING)
        pthread_cond_wait(&spawner->changed, &spawner->lock);
    pthread_mutex_unlock(&spawner->lock);
    return request.status;
}

/* glibc reuses a thread's stack without clearing its resolver state, and frees that state at thread
 * exit under a lock that fork() does not reset. If a thread of the parent held the lock, a child's
 * thread would never exit, even though it made no lookup. */
static void clear_inherited_resolver_state(void)
{
#ifdef __GLIBC__
    if (evo_generation)
        memset(&_res, 0, sizeof _res);
#endif
}

void evo_thread_begin(const char *name)
{
    clear_inherited_resolver_state();
    has_blocked_signals = true;
#if defined(__APPLE__)
    pthread_setname_np(name);
#elif defined(__NetBSD__)
    pthread_setname_np(pthread_self(), "%s", (void *)(uintptr_t)name);
#elif defined(__OpenBSD__)
    pthread_set_name_np(pthread_self(), name);
#else
    pthread_setname_np(pthread_self(), name);
#endif
}

static int create_spawner(void)
{
    struct spawner *spawner = malloc(sizeof *spawner);
    if (!spawner)
        return -ENOMEM;
    *spawner =
        (struct spawner){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    int status =
        evo_thread_start(&spawner->thread, EVO_DEFAULT_STACK_SIZE, serve_requests, spawner);
    if (status)
        free(spawner);
    else
        shared_spawner = spawner;
    return status;
}

int evo_thread_begin_custom_scheduling(void)
{
    evo_global_lock(EVO_GLOBAL_SPAWNER);
    int status = shared_spawner ? 0 : create_spawner();
    thread_spawner = shared_spawner;
    if (thread_spawner)
        thread_spawner->client_count++;
    evo_global_unlock(EVO_GLOBAL_SPAWNER);
    return status;
}

void evo_thread_end(void)
{
    struct spawner *spawner = thread_spawner;
    if (!spawner)
        return;
    thread_spawner = NULL;
    evo_global_lock(EVO_GLOBAL_SPAWNER);
    bool is_last_client = --spawner->client_count == 0;
    if (is_last_client)
        shared_spawner = NULL;
    evo_global_unlock(EVO_GLOBAL_SPAWNER);
    if (!is_last_client)
        return;
    pthread_mutex_lock(&spawner->lock);
    spawner->is_stopping = true;
    pthread_cond_broadcast(&spawner->changed);
    pthread_mutex_unlock(&spawner->lock);
    pthread_join(spawner->thread, NULL);
    pthread_cond_destroy(&spawner->changed);
    pthread_mutex_destroy(&spawner->lock);
    free(spawner);
}

struct evo_kernel_thread evo_thread_get_kernel_id(void)
{
    struct evo_kernel_thread id = {0};
#if EVO_LINUX_EXTRAS
    id.tid = (int)syscall(SYS_gettid); /* glibc has had gettid() only since 2.30. */
#endif
#if defined(__APPLE__)
    id.port = pthread_mach_thread_np(pthread_self());
#elif !defined(__sun)
    id.has_cpu_clock = pthread_getcpuclockid(pthread_self(), &id.cpu_clock) == 0;
#endif
    return id;
}
