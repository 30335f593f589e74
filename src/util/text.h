/* Copies strings into fixed-size buffers, truncating at a UTF-8 character boundary. */
#ifndef EVO_UTIL_TEXT_H
#define EVO_UTIL_TEXT_H

#include <string.h>

/* Returns the length of the longest prefix of `text`, up to `max_length` bytes, that splits no
 * UTF-8 character. */
static inline size_t evo_text_get_prefix_length(const char *text, size_t max_length)
{
    size_t length = strnlen(text, max_length);
    for (int removed_count = 0;
         removed_count < 3 && length && ((unsigned char)text[length] & 0xc0) == 0x80;
         removed_count++)
        length--;
    return length;
}

static inline void evo_text_copy(char *buffer, size_t size, const char *text)
{
    size_t length = evo_text_get_prefix_length(text, size - 1);
    memcpy(buffer, text, length);
    buffer[length] = '\0';
}

#endif
