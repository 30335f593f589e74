/* Formats names, durations and addresses as short single-line strings, independently of the
 * locale. */
#ifndef EVO_MONITOR_FORMAT_H
#define EVO_MONITOR_FORMAT_H

#include <evoffload/pool.h>

/* Passed by value, so that `evo_format_name(name).text` can be an argument of printf(). */
struct evo_short_text {
    char text[2 * EVO_NAME_SIZE + 32];
};

/* Escapes a user-supplied name or label for use between double quotes. Quotes, backslashes and
 * newlines are escaped as in Prometheus. Other control characters and invalid UTF-8 bytes become
 * '?'. */
struct evo_short_text evo_format_name(const char *name);

/* Formats `ns` as exact seconds with no trailing zeros: "0.000128". */
struct evo_short_text evo_format_seconds(uint64_t ns);

/* Formats `ns` in us, ms or s, truncated to one decimal: "12.5 ms". */
struct evo_short_text evo_format_duration(uint64_t ns);

/* Formats `address` as its object file and the offset for addr2line: "server+0x1a2b". */
struct evo_short_text evo_format_function(uintptr_t address);

#endif
