#include "monitor/support.h"

#include <regex.h>
#include <stdio.h>
#include <string.h>

const char *capture_output(writer_fn writer)
{
    static char text[1 << 20];
    struct evbuffer *out = evbuffer_new();
    REQUIRE(writer(out) == 0);
    REQUIRE(evbuffer_get_length(out) < sizeof text);
    text[evbuffer_remove(out, text, sizeof text)] = '\0';
    evbuffer_free(out);
    return text;
}

bool has_line(const char *text, const char *pattern)
{
    char anchored_pattern[512];
    snprintf(anchored_pattern, sizeof anchored_pattern, "^%s$", pattern);
    regex_t regex;
    REQUIRE(regcomp(&regex, anchored_pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB) == 0);
    bool found = regexec(&regex, text, 0, NULL, 0) == 0;
    regfree(&regex);
    if (!found)
        fprintf(stderr, "\nno line matches /%s/ in:\n%s\n", anchored_pattern, text);
    return found;
}

bool lacks_substring(const char *text, const char *substring)
{
    bool found = strstr(text, substring);
    if (found)
        fprintf(stderr, "\nunexpected substring '%s' in:\n%s\n", substring, text);
    return !found;
}

int run_labelled_task(evo_task *task, void *arg)
{
    const struct labelled_task *labelled = arg;
    evo_task_set_label(task, labelled->label);
    gate_pass(labelled->gate);
    return 0;
}

void ignore_completion(int status, void *arg)
{
    (void)status;
    (void)arg;
}
