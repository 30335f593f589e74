#include "protocol.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *skip_characters(const char *text, const char *characters)
{
    return text + strspn(text, characters);
}

/* A number that overflows 64 bits saturates to UINT64_MAX, which is past the end of any file. */
static bool parse_number(const char **text, uint64_t *number)
{
    if (**text < '0' || **text > '9')
        return false;
    char *end;
    *number = strtoull(*text, &end, 10);
    *text = end;
    return true;
}

enum range_kind range_parse(const char *header, uint64_t size, struct range *range)
{
    static const char unit[] = "bytes=";
    *range = (struct range){.length = size};
    if (!header || strncasecmp(header, unit, strlen(unit)) != 0)
        return RANGE_WHOLE;

    uint64_t first_byte = 0;
    uint64_t last_byte = UINT64_MAX;
    const char *text = skip_characters(header + strlen(unit), " \t,");
    bool has_first = parse_number(&text, &first_byte);
    if (*text++ != '-')
        return RANGE_WHOLE;
    bool has_last = parse_number(&text, &last_byte);
    if (*skip_characters(text, " \t,") || (!has_first && !has_last) || last_byte < first_byte)
        return RANGE_WHOLE;

    if (!has_first) {
        uint64_t suffix_length = last_byte;
        /* A suffix range of an empty file is satisfiable, but Content-Range cannot express
         * it. */
        if (suffix_length && !size)
            return RANGE_WHOLE;
        first_byte = suffix_length < size ? size - suffix_length : 0;
        last_byte = UINT64_MAX;
    }
    if (first_byte >= size)
        return RANGE_UNSATISFIABLE;
    *range = (struct range){.offset = first_byte,
                            .length = (last_byte < size ? last_byte + 1 : size) - first_byte};
    return RANGE_PART;
}
