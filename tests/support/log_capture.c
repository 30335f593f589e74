#include "support/log_capture.h"

#include <evoffload/os.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char log_text[16384];
static int line_count;

static void append_line(const char *line, void *context)
{
    (void)context;
    pthread_mutex_lock(&lock);
    size_t used_length = strlen(log_text);
    snprintf(log_text + used_length, sizeof log_text - used_length, "%s\n", line);
    line_count++;
    pthread_mutex_unlock(&lock);
}

void log_capture_start(void)
{
    pthread_mutex_lock(&lock);
    log_text[0] = '\0';
    line_count = 0;
    pthread_mutex_unlock(&lock);
    evo_set_log(append_line, NULL);
}

int log_get_line_count(void)
{
    pthread_mutex_lock(&lock);
    int count = line_count;
    pthread_mutex_unlock(&lock);
    return count;
}

bool log_contains(const char *text)
{
    pthread_mutex_lock(&lock);
    bool found = strstr(log_text, text) != NULL;
    pthread_mutex_unlock(&lock);
    return found;
}

bool log_contains_and_clear(const char *text)
{
    bool found = log_contains(text);
    if (!found)
        fprintf(stderr, "\nno \"%s\" in the log, which contains:\n%s", text, log_text);
    log_capture_start();
    return found;
}

const char *log_get_text(void)
{
    return log_text;
}
