/* Property tests of the example's RESP parser. */
#include "kvserver/resp.h"
#include "support/await.h"

#include <stdlib.h>
#include <string.h>

enum { ITERATION_COUNT = 300 };

static void add_array(struct evbuffer *output, const struct request *request)
{
    evbuffer_add_printf(output, "*%zu\r\n", request->argument_count);
    for (size_t i = 0; i < request->argument_count; i++)
        add_bulk_string(output, request->arguments[i].data, request->arguments[i].length);
}

/* Appends a random request to `encoded`, and the same request in array form to `expected`. */
static void generate_request(uint64_t *rng_state, struct evbuffer *encoded,
                             struct evbuffer *expected)
{
    static const char alphabet[] = "aZ019$\xff\0*\r\n \t\"";
    enum { INLINE_ALPHABET_LENGTH = 8 };
    bool is_inline = get_random_below(rng_state, 2);
    char data[5][40];
    struct bytes arguments[5];
    struct request request = {arguments, 1 + (size_t)get_random_below(rng_state, 5)};
    for (size_t i = 0; i < request.argument_count; i++) {
        arguments[i] = (struct bytes){data[i], is_inline + (size_t)get_random_below(rng_state, 40)};
        for (size_t j = 0; j < arguments[i].length; j++)
            data[i][j] = alphabet[get_random_below(rng_state, is_inline ? INLINE_ALPHABET_LENGTH
                                                                        : sizeof alphabet - 1)];
    }
    add_array(expected, &request);
    static const char *const ignored_prefixes[] = {"", "", "\r\n", "*0\r\n", " \n"};
    evbuffer_add_printf(encoded, "%s", ignored_prefixes[get_random_below(rng_state, 5)]);
    if (!is_inline) {
        add_array(encoded, &request);
        return;
    }
    for (size_t i = 0; i < request.argument_count; i++) {
        evbuffer_add(encoded, " \t ", (i > 0) + (size_t)get_random_below(rng_state, 3));
        evbuffer_add(encoded, arguments[i].data, arguments[i].length);
    }
    evbuffer_add_printf(encoded, "%s", get_random_below(rng_state, 2) ? "\r\n" : "\n");
}

/* Parses `encoded` in random segments of up to `max_segment_length` bytes, or whole if that is 0.
 * Returns the requests in array form, followed by the error message if there is one. */
static struct evbuffer *parse_in_segments(struct evbuffer *encoded, int max_segment_length,
                                          uint64_t *rng_state)
{
    struct evbuffer *input = evbuffer_new();
    struct evbuffer *result = evbuffer_new();
    struct parser parser = {0};
    const unsigned char *data = evbuffer_pullup(encoded, -1);
    size_t total_length = evbuffer_get_length(encoded);
    for (size_t offset = 0, length; offset < total_length && !parser.error; offset += length) {
        length = max_segment_length ? 1 + (size_t)get_random_below(rng_state, max_segment_length)
                                    : total_length;
        length = length < total_length - offset ? length : total_length - offset;
        evbuffer_add(input, data + offset, length);
        struct request request;
        while (parse_request(&parser, input, &request) == PARSE_COMPLETE) {
            add_array(result, &request);
            free_request(&request);
        }
    }
    if (parser.error)
        evbuffer_add_printf(result, "-%s", parser.error);
    free_request(&parser.request);
    evbuffer_free(input);
    return result;
}

static void check_all_segment_lengths(struct evbuffer *encoded, struct evbuffer *expected,
                                      uint64_t *rng_state)
{
    const int max_segment_lengths[] = {0, 1, 7, 200};
    size_t length = evbuffer_get_length(expected);
    for (int i = 0; i < COUNT_OF(max_segment_lengths); i++) {
        struct evbuffer *actual = parse_in_segments(encoded, max_segment_lengths[i], rng_state);
        if (CHECK_EQ(evbuffer_get_length(actual), length) && length > 0)
            CHECK(memcmp(evbuffer_pullup(actual, -1), evbuffer_pullup(expected, -1), length) == 0);
        evbuffer_free(actual);
    }
    evbuffer_free(encoded);
    evbuffer_free(expected);
}

TEST(parser_returns_the_encoded_requests_for_any_split_of_the_input)
{
    uint64_t rng_state = harness_get_seed();
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        struct evbuffer *encoded = evbuffer_new();
        struct evbuffer *expected = evbuffer_new();
        for (int i = 0; i < 4; i++)
            generate_request(&rng_state, encoded, expected);
        check_all_segment_lengths(encoded, expected, &rng_state);
    }
}

TEST(parser_result_for_corrupted_input_does_not_depend_on_the_split)
{
    uint64_t rng_state = harness_get_seed();
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        struct evbuffer *encoded = evbuffer_new();
        struct evbuffer *original = evbuffer_new();
        for (int i = 0; i < 4; i++)
            generate_request(&rng_state, encoded, original);
        evbuffer_free(original);
        unsigned char *data = evbuffer_pullup(encoded, -1);
        for (int i = 0; i < 3; i++) {
            int index = get_random_below(&rng_state, (int)evbuffer_get_length(encoded));
            data[index] = "*$-9\r\n x"[get_random_below(&rng_state, 8)];
        }
        check_all_segment_lengths(encoded, parse_in_segments(encoded, 0, &rng_state), &rng_state);
    }
}

TEST(parser_accepts_a_line_of_the_maximum_length_and_rejects_a_longer_one)
{
    uint64_t rng_state = harness_get_seed();
    for (int length = MAX_LINE_LENGTH; length <= MAX_LINE_LENGTH + 1; length++) {
        struct evbuffer *encoded = evbuffer_new();
        struct evbuffer *expected = evbuffer_new();
        evbuffer_add_printf(encoded, "%*s\r\n", length, "PING");
        evbuffer_add_printf(expected, length == MAX_LINE_LENGTH
                                          ? "*1\r\n$4\r\nPING\r\n"
                                          : "-Protocol error: the line is longer than 4096 bytes");
        check_all_segment_lengths(encoded, expected, &rng_state);
    }
}
