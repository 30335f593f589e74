#include "protocol.h"

#include <string.h>
#include <strings.h>

#define UTF8_TYPE(type) type "; charset=utf-8"

static const struct {
    const char *extension;
    const char *type;
} content_types[] = {
    {"html", UTF8_TYPE("text/html")},
    {"htm", UTF8_TYPE("text/html")},
    {"css", UTF8_TYPE("text/css")},
    {"js", UTF8_TYPE("text/javascript")},
    {"mjs", UTF8_TYPE("text/javascript")},
    {"txt", UTF8_TYPE("text/plain")},
    {"log", UTF8_TYPE("text/plain")},
    {"md", UTF8_TYPE("text/markdown")},
    {"csv", UTF8_TYPE("text/csv")},
    {"ics", UTF8_TYPE("text/calendar")},
    {"vtt", UTF8_TYPE("text/vtt")},
    {"json", "application/json"},
    {"map", "application/json"},
    {"webmanifest", "application/manifest+json"},
    {"xml", "application/xml"},
    {"xhtml", "application/xhtml+xml"},
    {"atom", "application/atom+xml"},
    {"rss", "application/rss+xml"},
    {"wasm", "application/wasm"},
    {"pdf", "application/pdf"},
    {"epub", "application/epub+zip"},
    {"zip", "application/zip"},
    {"gz", "application/gzip"},
    {"tar", "application/x-tar"},
    {"xz", "application/x-xz"},
    {"zst", "application/zstd"},
    {"png", "image/png"},
    {"jpg", "image/jpeg"},
    {"jpeg", "image/jpeg"},
    {"gif", "image/gif"},
    {"svg", "image/svg+xml"},
    {"webp", "image/webp"},
    {"avif", "image/avif"},
    {"ico", "image/vnd.microsoft.icon"},
    {"woff", "font/woff"},
    {"woff2", "font/woff2"},
    {"ttf", "font/ttf"},
    {"otf", "font/otf"},
    {"mp3", "audio/mpeg"},
    {"m4a", "audio/mp4"},
    {"ogg", "audio/ogg"},
    {"opus", "audio/ogg"},
    {"flac", "audio/flac"},
    {"wav", "audio/wav"},
    {"mp4", "video/mp4"},
    {"webm", "video/webm"},
    {"mov", "video/quicktime"},
    {"m3u8", "application/vnd.apple.mpegurl"},
};

const char *get_content_type(const char *path)
{
    const char *last_dot = strrchr(path, '.');
    for (size_t i = 0; last_dot && i < sizeof content_types / sizeof *content_types; i++) {
        if (strcasecmp(last_dot + 1, content_types[i].extension) == 0)
            return content_types[i].type;
    }
    return "application/octet-stream";
}
