#include "protocol.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum path_kind path_normalize(const char *path, char relative[PATH_SIZE])
{
    if (path[0] != '/')
        return PATH_OUTSIDE;
    size_t output_length = 0; /* Each segment in `relative` is followed by a slash. */
    bool ends_in_name = false;
    while (*path == '/') {
        const char *segment = path + 1;
        size_t length = strcspn(segment, "/");
        path = segment + length;
        ends_in_name = length > 2 || strspn(segment, ".") < length;
        if (ends_in_name) {
            if (output_length + length + 1 >= PATH_SIZE)
                return PATH_TOO_LONG;
            memcpy(relative + output_length, segment, length);
            output_length += length;
            relative[output_length++] = '/';
        } else if (length == 2) {
            if (output_length == 0)
                return PATH_OUTSIDE;
            for (output_length--; output_length > 0 && relative[output_length - 1] != '/';)
                output_length--;
        }
    }
    relative[ends_in_name ? output_length - 1 : output_length] = '\0';
    return ends_in_name ? PATH_NAME : PATH_DIRECTORY;
}

bool path_is_hidden(const char *relative)
{
    static const char well_known_name[] = ".well-known";
    while (*relative) {
        size_t length = strcspn(relative, "/");
        if (*relative == '.' &&
            (length != strlen(well_known_name) || memcmp(relative, well_known_name, length) != 0))
            return true;
        relative += length + (relative[length] == '/');
    }
    return false;
}

static char *append_escaped(char *output, const char *text, const char *end,
                            const char *reserved_characters)
{
    for (; text < end; text++) {
        unsigned char byte = (unsigned char)*text;
        if (byte <= ' ' || byte >= 0x7f || strchr(reserved_characters, byte))
            output += snprintf(output, sizeof "%00", "%%%02X", byte);
        else
            *output++ = *text;
    }
    return output;
}

char *path_build_directory_url(const char *target)
{
    const char *query = target + strcspn(target, "?#");
    const char *name = query;
    while (name > target && name[-1] != '/')
        name--;
    char *url = malloc(3 * strlen(name) + sizeof ".//");
    if (!url)
        return NULL;
    /* Without "./", a name with a colon would be parsed as a scheme. A backslash is escaped
     * because browsers treat it as a slash. */
    char *end = append_escaped(stpcpy(url, "./"), name, query, "\"<>[\\]^`{|}");
    *end++ = '/';
    *append_escaped(end, query, query + strcspn(query, "#"), "\"<>") = '\0';
    return url;
}
