#include "monitor/format.h"

#include "os/clock.h"
#include "os/loader.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Returns the byte length of the UTF-8 character at `text`, or 0 if it is malformed or a control
 * character. */
static size_t get_printable_length(const unsigned char *text)
{
    /* Indexed by sequence length. Smaller code points are overlong encodings or C1 controls. */
    static const uint32_t min_code_point[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return text[0] >= ' ' && text[0] <= '~';
    size_t length = 2U + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t code_point = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code_point = code_point << 6 | (text[i] & 0x3fU);
    }
    bool is_surrogate = code_point >= 0xd800 && code_point <= 0xdfff;
    return code_point >= min_code_point[length] && code_point <= 0x10ffff && !is_surrogate ? length
                                                                                           : 0;
}

struct evo_short_text evo_format_name(const char *name)
{
    struct evo_short_text formatted = {""};
    char *out = formatted.text;
    for (const char *end = name + strnlen(name, EVO_NAME_SIZE - 1); name < end;) {
        size_t length = get_printable_length((const unsigned char *)name);
        if (*name == '"' || *name == '\\' || *name == '\n')
            *out++ = '\\';
        if (length)
            out = (char *)memcpy(out, name, length) + length;
        else
            *out++ = *name == '\n' ? 'n' : '?';
        name += length ? length : 1;
    }
    return formatted;
}

struct evo_short_text evo_format_seconds(uint64_t ns)
{
    struct evo_short_text formatted;
    int length = snprintf(formatted.text, sizeof formatted.text, "%" PRIu64 ".%09" PRIu64,
                          ns / EVO_SECOND, ns % EVO_SECOND);
    while (formatted.text[length - 1] == '0')
        length--;
    formatted.text[length - (formatted.text[length - 1] == '.')] = '\0';
    return formatted;
}

struct evo_short_text evo_format_duration(uint64_t ns)
{
    static const struct {
        uint64_t ns;
        const char *name;
    } units[] = {{EVO_US, "us"}, {EVO_MS, "ms"}, {EVO_SECOND, "s"}};
    int unit_index = (ns >= EVO_MS) + (ns >= EVO_SECOND);
    uint64_t tenths = ns / (units[unit_index].ns / 10);
    struct evo_short_text formatted;
    (void)snprintf(formatted.text, sizeof formatted.text, "%" PRIu64 ".%" PRIu64 " %s", tenths / 10,
                   tenths % 10, units[unit_index].name);
    return formatted;
}

struct evo_short_text evo_format_function(uintptr_t address)
{
    struct evo_code_location location = {.offset = address};
    bool is_found = evo_locate_code(address, &location);
    struct evo_short_text formatted = evo_format_name(location.file);
    size_t length = strlen(formatted.text);
    (void)snprintf(formatted.text + length, sizeof formatted.text - length, "%s0x%" PRIxPTR,
                   is_found ? "+" : "", location.offset);
    return formatted;
}
