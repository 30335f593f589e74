/* Compares the file server's parsers with independent reference models on random input. Each
 * input is a heap block of its exact size, so that AddressSanitizer detects an overread. */
#include "fileserver/protocol.h"
#include "http/test_client.h"
#include "support/await.h"

#include <event2/http.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ITERATION_COUNT = 10000, MAX_TOKEN_COUNT = 12 };

static char *generate_text(uint64_t *seed, const char *prefix, const char *const *tokens,
                           int token_count, int max_token_count)
{
    char text[1024];
    char *end = stpcpy(text, prefix);
    for (int remaining_count = get_random_below(seed, max_token_count + 1); remaining_count > 0;
         remaining_count--)
        end = stpcpy(end, tokens[get_random_below(seed, token_count)]);
    char *copy = strdup(text);
    REQUIRE(copy);
    return copy;
}

static uint64_t parse_saturating(const char *text, regmatch_t match)
{
    uint64_t number = 0;
    for (regoff_t i = match.rm_so; i < match.rm_eo; i++) {
        if (__builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, text[i] - '0', &number))
            return UINT64_MAX;
    }
    return number;
}

static enum range_kind parse_range_with_model(const regex_t *grammar, const char *header,
                                              uint64_t size, struct range *range)
{
    regmatch_t parts[3];
    *range = (struct range){0, size};
    if (regexec(grammar, header, 3, parts, 0) != 0)
        return RANGE_WHOLE;
    bool has_first = parts[1].rm_eo > parts[1].rm_so;
    bool has_last = parts[2].rm_eo > parts[2].rm_so;
    uint64_t first = parse_saturating(header, parts[1]);
    uint64_t last = parse_saturating(header, parts[2]);
    if (has_first ? has_last && last < first : !has_last || (last && !size))
        return RANGE_WHOLE;
    *range = (struct range){0};
    for (uint64_t offset = size; offset-- > 0;) {
        if (has_first ? offset >= first && (!has_last || offset <= last) : size - offset <= last)
            *range = (struct range){offset, range->length + 1};
    }
    return range->length ? RANGE_PART : RANGE_UNSATISFIABLE;
}

TEST(range_parser_matches_regex_model)
{
    static const char *const tokens[] = {"-",
                                         "-",
                                         "-",
                                         "0",
                                         "1",
                                         "5",
                                         "12",
                                         ",",
                                         " ",
                                         "+",
                                         "x",
                                         "18446744073709551615",
                                         "18446744073709551616"};
    static const char *const units[] = {"bytes=", "bytes=", "bytes=", "Bytes=", "bytes", ""};
    regex_t grammar;
    REQUIRE(regcomp(&grammar, "^bytes=[ ,]*([0-9]*)-([0-9]*)[ ,]*$", REG_EXTENDED | REG_ICASE) ==
            0);
    uint64_t seed = harness_get_seed();
    int kind_counts[3] = {0};
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        char *header = generate_text(&seed, units[iteration % 6], tokens, COUNT_OF(tokens), 4);
        uint64_t size = (uint64_t)get_random_below(&seed, 16);
        struct range actual;
        struct range expected;
        enum range_kind kind = range_parse(header, size, &actual);
        if (!CHECK(kind == parse_range_with_model(&grammar, header, size, &expected) &&
                   (kind == RANGE_UNSATISFIABLE ||
                    (actual.offset == expected.offset && actual.length == expected.length))))
            fprintf(stderr, "    for \"%s\" of %d bytes\n", header, (int)size);
        kind_counts[kind]++;
        range_parse(header, INT64_MAX, &actual);
        CHECK(actual.offset <= INT64_MAX && actual.length <= INT64_MAX - actual.offset);
        free(header);
    }
    CHECK(kind_counts[RANGE_WHOLE] && kind_counts[RANGE_PART] && kind_counts[RANGE_UNSATISFIABLE]);
    regfree(&grammar);
}

static enum path_kind normalize_path_with_model(const char *path, char *relative)
{
    char copy[1024];
    snprintf(copy, sizeof copy, "%s", path);
    char *remainder = copy;
    if (*strsep(&remainder, "/") || !remainder)
        return PATH_OUTSIDE;
    const char *stack[2 * MAX_TOKEN_COUNT];
    int depth = 0;
    bool ends_in_name = false;
    for (const char *name; (name = strsep(&remainder, "/"));) {
        bool is_parent = strcmp(name, "..") == 0;
        ends_in_name = !is_parent && *name && strcmp(name, ".") != 0;
        if (ends_in_name)
            stack[depth++] = name;
        if (is_parent && depth-- == 0)
            return PATH_OUTSIDE;
    }
    *relative = '\0';
    for (int i = 0; i < depth; i++)
        relative = stpcpy(stpcpy(relative, stack[i]), ends_in_name && i == depth - 1 ? "" : "/");
    return ends_in_name ? PATH_NAME : PATH_DIRECTORY;
}

/* The URL must be relative, so that it stays valid if a proxy strips a prefix. */
static void check_directory_url(const char *relative)
{
    const char *name = strrchr(relative, '/') ? strrchr(relative, '/') + 1 : relative;
    char *encoded = evhttp_uriencode(name, -1, 0);
    char text[PATH_SIZE + 8];
    snprintf(text, sizeof text, "//a/%s", encoded);
    char *url = path_build_directory_url(text);
    snprintf(text, sizeof text, "./%s/", encoded);
    CHECK_TEXT(url, text);
    free(encoded);
    free(url);
}

TEST(path_normalization_matches_stack_model)
{
    static const char *const tokens[] = {"/", "/",  "/",   "/a", "/..", ".",    "..", "a",
                                         "é", "\\", "%2e", " ",  "?",   "\r\n", "#",  "\"<"};
    uint64_t seed = harness_get_seed();
    int kind_counts[4] = {0};
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        char *path = generate_text(&seed, iteration % 8 ? "/" : "", tokens, COUNT_OF(tokens),
                                   MAX_TOKEN_COUNT);
        char actual[PATH_SIZE];
        char expected[PATH_SIZE];
        enum path_kind kind = path_normalize(path, actual);
        if (CHECK_EQ(kind, normalize_path_with_model(path, expected)) && kind != PATH_OUTSIDE)
            CHECK_TEXT(actual, expected);
        if (kind == PATH_NAME)
            check_directory_url(actual);
        kind_counts[kind]++;
        free(path);
    }
    CHECK(kind_counts[PATH_NAME] && kind_counts[PATH_DIRECTORY] && kind_counts[PATH_OUTSIDE]);
}

TEST(path_longer_than_buffer_is_rejected)
{
    char *relative = malloc(PATH_SIZE);
    for (int length = PATH_SIZE - 4; length < PATH_SIZE + 4; length++) {
        char path[PATH_SIZE + 8];
        snprintf(path, sizeof path, "/%0*d/", length, 0);
        bool is_within_limit = length + 1 < PATH_SIZE;
        CHECK_EQ(path_normalize(path, relative), is_within_limit ? PATH_DIRECTORY : PATH_TOO_LONG);
        CHECK(!is_within_limit || strcmp(relative, path + 1) == 0);
    }
    free(relative);
}

TEST(redirect_url_escapes_name_and_query)
{
    static const char *const cases[][2] = {
        {"/a?b=%20/&c=\r\n\"é", "./a/?b=%20/&c=%0D%0A%22%C3%A9"},
        {"/\\other.example", "./%5Cother.example/"},
        {"/a/javascript:b#c/d", "./javascript:b/"},
        {"http://host/a%2Fb", "./a%2Fb/"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char *url = path_build_directory_url(cases[i][0]);
        CHECK_TEXT(url, cases[i][1]);
        free(url);
    }
}

TEST(two_digit_year_is_at_most_50_years_in_future)
{
    struct tm now;
    struct tm parsed;
    gmtime_r(&(time_t){time(NULL)}, &now);
    for (int year_offset = -48; year_offset <= 50; year_offset++) {
        int year = now.tm_year + year_offset;
        if (sizeof(time_t) < 8 && year > 137)
            break;
        char text[64];
        snprintf(text, sizeof text, "Sunday, 09-Sep-%02d 01:46:40 GMT", year % 100);
        int64_t seconds = 0;
        CHECK(date_parse(text, &seconds));
        CHECK_EQ(gmtime_r(&(time_t){(time_t)seconds}, &parsed)->tm_year, year);
    }
}

TEST(date_parser_accepts_only_the_three_http_formats)
{
    static const char *const valid_dates[] = {"Sun, 09 Sep 2001 01:46:40 GMT",
                                              "Sunday, 09-Sep-01 01:46:40 GMT",
                                              "Sun Sep  9 01:46:40 2001"};
    static const char *const invalid_dates[] = {"",
                                                "1000000000",
                                                "Sun, 09 Sep 2001 01:46:40 CET",
                                                "Sun, 09 Sep 2001 01:46:40 GMT; length=1",
                                                "Fri, 30 Feb 2001 01:46:40 GMT",
                                                NULL};
    int64_t seconds;
    for (int i = 0; i < COUNT_OF(valid_dates); i++)
        CHECK(date_parse(valid_dates[i], &seconds) && seconds == 1000000000);
    for (int i = 0; i < COUNT_OF(invalid_dates); i++)
        CHECK(!date_parse(invalid_dates[i], &seconds));
}

TEST(dates_round_trip_and_mutated_dates_stay_in_range)
{
    uint64_t seed = harness_get_seed();
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        int64_t seconds = (int64_t)(harness_get_random(&seed) % (UINT64_C(1) << 32)) - INT32_MAX;
        char text[DATE_SIZE];
        date_format(seconds, text);
        int64_t parsed;
        CHECK(strlen(text) == 29 && date_parse(text, &parsed) && parsed == seconds);
        text[get_random_below(&seed, 29)] = "0123456789 :-"[get_random_below(&seed, 14)];
        char *mutated_text = strdup(text);
        CHECK(!date_parse(mutated_text, &parsed) || llabs(parsed) < INT64_C(10000) * 366 * 86400);
        free(mutated_text);
    }
}

static const struct version version = {"\"v1\"", true, 1000000000, true};

/* A header value, and how it compares with `version`. */
struct header_case {
    const char *text;
    enum { IGNORED, MISMATCH, WEAK_MATCH, STRONG_MATCH } comparison;
};

static const struct header_case etag_cases[] = {
    {NULL, IGNORED},
    {NULL, IGNORED},
    {"*", STRONG_MATCH},
    {"\"v1\"", STRONG_MATCH},
    {"\"a,b\" ,,\"v1\"", STRONG_MATCH},
    {"W/\"v1\"", WEAK_MATCH},
    {"\"v\"", MISMATCH},
    {"\"v11\"", MISMATCH},
    {"v1", MISMATCH},
    {"\"v1", MISMATCH},
    {"\"\"", MISMATCH},
    {"\"x\", W/\"v1\"", WEAK_MATCH},
};

/* STRONG_MATCH for the file's date, and WEAK_MATCH for a later one. */
static const struct header_case date_cases[] = {
    {NULL, IGNORED},
    {"yesterday", IGNORED},
    {"Sun, 09 Sep 2001 01:46:39 GMT", MISMATCH},
    {"Sun, 09 Sep 2001 01:46:40 GMT", STRONG_MATCH},
    {"Sun, 09 Sep 2001 01:46:41 GMT", WEAK_MATCH},
};

static const struct header_case if_range_cases[] = {
    {NULL, STRONG_MATCH},   {"\"v1\"", STRONG_MATCH}, {"Sun, 09 Sep 2001 01:46:40 GMT", MISMATCH},
    {"W/\"v1\"", MISMATCH}, {"*", MISMATCH},          {"Sun, 09 Sep 2001 01:46:41 GMT", MISMATCH},
};

#define PICK_RANDOM(cases) (cases)[get_random_below(&seed, COUNT_OF(cases))]

TEST(conditions_are_evaluated_in_rfc_9110_order)
{
    uint64_t seed = harness_get_seed();
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        struct header_case match = PICK_RANDOM(etag_cases);
        struct header_case unmodified = PICK_RANDOM(date_cases);
        struct header_case none_match = PICK_RANDOM(etag_cases);
        struct header_case modified = PICK_RANDOM(date_cases);
        struct header_case range = PICK_RANDOM(if_range_cases);
        enum condition_result expected =
            range.comparison == STRONG_MATCH ? CONDITION_SEND : CONDITION_IGNORE_RANGE;
        if (none_match.text ? none_match.comparison >= WEAK_MATCH
                            : modified.comparison == STRONG_MATCH)
            expected = CONDITION_NOT_MODIFIED;
        if (match.text ? match.comparison != STRONG_MATCH : unmodified.comparison == MISMATCH)
            expected = CONDITION_FAILED;
        struct conditions conditions = {match.text,    unmodified.text, none_match.text,
                                        modified.text, range.text,      NULL};
        CHECK_EQ(conditions_evaluate(&conditions, &version), expected);
    }
}

TEST(etag_list_matches_only_if_it_contains_the_etag)
{
    static const char *const tokens[] = {"\"", "\"", "v1", "v", "W/", "W", ",", " ", "*", "\"v1\""};
    uint64_t seed = harness_get_seed();
    int match_count = 0;
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        char *list = generate_text(&seed, "", tokens, COUNT_OF(tokens), 6);
        bool is_weak_match = conditions_evaluate(&(struct conditions){.if_none_match = list},
                                                 &version) == CONDITION_NOT_MODIFIED;
        bool is_strong_match =
            conditions_evaluate(&(struct conditions){.if_match = list}, &version) == CONDITION_SEND;
        CHECK(is_weak_match || !is_strong_match);
        CHECK(!is_weak_match || strcmp(list, "*") == 0 || strstr(list, version.etag));
        match_count += is_weak_match;
        free(list);
    }
    CHECK(match_count > 0);
}
