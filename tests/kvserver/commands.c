/* The replies of the example server, and their order. */
#include "kvserver/client.h"
#include "kvserver/resp.h"

#include <string.h>
#include <sys/socket.h>

SERVER_TEST(commands_ignore_letter_case_and_keys_do_not)
{
    FILE *client = connect_client();
    send_text(client, "getall\r\nping hello\r\nsEt a 1\r\nGet a\nGET A\r\nincr a\r\nINCR b\r\n"
                      "GetAll\r\ndel a missing b a\r\nGET a\r\n");
    expect_text(client,
                "*0\r\n$5\r\nhello\r\n+OK\r\n$1\r\n1\r\n$-1\r\n:2\r\n:1\r\n"
                "*2\r\n*2\r\n$1\r\na\r\n$1\r\n2\r\n*2\r\n$1\r\nb\r\n$1\r\n1\r\n:2\r\n$-1\r\n");
    fclose(client);
}

SERVER_TEST(keys_and_values_are_binary_safe_and_may_be_empty)
{
    static const char requests[] =
        "*3\r\n$3\r\nSET\r\n$4\r\nk\0\r\n\r\n$4\r\n\r\n\0\xff\r\n*2\r\n$3\r\nGET\r\n$"
        "4\r\nk\0\r\n\r\n"
        "GET k\r\n*3\r\n$3\r\nSET\r\n$0\r\n\r\n$0\r\n\r\n*2\r\n$3\r\nGET\r\n$0\r\n\r\n";
    static const char replies[] = "+OK\r\n$4\r\n\r\n\0\xff\r\n$-1\r\n+OK\r\n$0\r\n\r\n";
    FILE *client = connect_client();
    send_bytes(client, requests, sizeof requests - 1);
    expect_bytes(client, replies, sizeof replies - 1);
    fclose(client);
}

SERVER_TEST(invalid_commands_get_an_error_and_the_connection_stays_open)
{
    FILE *client = connect_client();
    send_text(client, "*1\r\n$6\r\nX\r\n+OK\r\nGET\r\nSET a b c\r\n");
    expect_text(client, "-ERR unknown command 'X??+OK'\r\n"
                        "-ERR wrong number of arguments for 'GET'\r\n"
                        "-ERR wrong number of arguments for 'SET'\r\n");
    const char *values[] = {"x", "1x", "01", "+1", "9223372036854775807", "-9223372036854775809"};
    for (int i = 0; i < COUNT_OF(values); i++) {
        send_text(client, "SET a %s\r\nINCR a\r\nGET a\r\n", values[i]);
        expect_text(client, "+OK\r\n-ERR value is not an integer or out of range\r\n$%zu\r\n%s\r\n",
                    strlen(values[i]), values[i]);
    }
    fclose(client);
}

SERVER_TEST(malformed_input_gets_an_error_after_the_earlier_replies)
{
    static const char *const cases[][2] = {
        {"*x\r\n", "the array length must be from 0 to 1024"},
        {"*1025\r\n", "the array length must be from 0 to 1024"},
        {"*1\r\n:1\r\n", "an array element must start with '$'"},
        {"*1\r\n$-1\r\n", "bulk lengths must total from 0 to 1048576"},
        {"*1\r\n$99999999999999999999999\r\n", "bulk lengths must total from 0 to 1048576"},
        {"*1\r\n$1\r\nab\r\n", "a bulk string must end with CRLF"},
        {"SET a \"b\"\r\n", "inline commands do not support quotes"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        FILE *client = connect_client();
        send_text(client, "INCR count\r\n%sINCR count\r\n", cases[i][0]);
        expect_text(client, ":%d\r\n-ERR Protocol error: %s\r\n", i + 1, cases[i][1]);
        expect_end_and_close(client);
    }
}

SERVER_TEST(a_request_of_the_maximum_size_succeeds_and_a_larger_one_gets_an_error)
{
    size_t max_value_length = MAX_REQUEST_SIZE - strlen("SET") - strlen("a");
    FILE *client = connect_client();
    send_text(client, "*3\r\n$3\r\nSET\r\n$1\r\na\r\n");
    send_filled_string(client, max_value_length, 'v');
    send_text(client, "GET a\r\n");
    expect_text(client, "+OK\r\n");
    expect_filled_string(client, max_value_length, 'v');
    send_text(client, "*3\r\n$3\r\nSET\r\n$1\r\na\r\n");
    send_filled_string(client, max_value_length + 1, 'w');
    expect_text(client, "-ERR Protocol error: bulk lengths must total from 0 to 1048576\r\n");
    expect_end_and_close(client);
}

SERVER_TEST(pipelined_commands_match_a_sequential_model)
{
    enum { COMMAND_COUNT = 400, KEY_COUNT = 8 };
    uint64_t rng_state = harness_get_seed();
    int values[KEY_COUNT] = {0}; /* 0 means that the key does not exist. */
    struct evbuffer *requests = evbuffer_new();
    struct evbuffer *replies = evbuffer_new();
    for (int i = 0; i < COMMAND_COUNT; i++) {
        static const char *const names[] = {"SET", "INCR", "DEL", "GET", "PING"};
        int key = get_random_below(&rng_state, KEY_COUNT);
        const char *name = names[get_random_below(&rng_state, COUNT_OF(names))];
        evbuffer_add_printf(requests, "%s %d", name, key);
        char text[16];
        size_t length = (size_t)snprintf(text, sizeof text, "%d", values[key]);
        if (strcmp(name, "SET") == 0) {
            values[key] = i + 1;
            evbuffer_add_printf(requests, " %d", values[key]);
            evbuffer_add_printf(replies, "+OK\r\n");
        } else if (strcmp(name, "INCR") == 0) {
            evbuffer_add_printf(replies, ":%d\r\n", ++values[key]);
        } else if (strcmp(name, "DEL") == 0) {
            evbuffer_add_printf(replies, ":%d\r\n", values[key] != 0);
            values[key] = 0;
        } else if (strcmp(name, "GET") == 0) {
            add_bulk_string(replies, values[key] ? text : NULL, length);
        } else {
            evbuffer_add_printf(replies, "$1\r\n%d\r\n", key);
        }
        evbuffer_add_printf(requests, "\r\n");
    }
    FILE *client = connect_client();
    send_bytes(client, evbuffer_pullup(requests, -1), evbuffer_get_length(requests));
    shutdown(fileno(client), SHUT_WR);
    evbuffer_add(replies, "", 1);
    expect_bytes(client, evbuffer_pullup(replies, -1), evbuffer_get_length(replies) - 1);
    expect_end_and_close(client);
    evbuffer_free(requests);
    evbuffer_free(replies);
}

SERVER_TEST(incr_is_atomic_across_loops)
{
    enum { CLIENT_COUNT = 2 * LOOP_COUNT, INCREMENT_COUNT = 25 };
    FILE *clients[CLIENT_COUNT];
    for (int i = 0; i < CLIENT_COUNT; i++)
        clients[i] = connect_client();
    for (int i = 0; i < CLIENT_COUNT * INCREMENT_COUNT; i++)
        send_text(clients[i % CLIENT_COUNT], "INCR count\r\n");
    bool was_returned[CLIENT_COUNT * INCREMENT_COUNT + 1] = {false};
    for (int i = 0; i < CLIENT_COUNT; i++) {
        for (long j = 0, previous_value = 0; j < INCREMENT_COUNT; j++) {
            long value = receive_number(clients[i], ':');
            REQUIRE(value > previous_value && value < COUNT_OF(was_returned));
            CHECK(!was_returned[value]);
            was_returned[value] = true;
            previous_value = value;
        }
        fclose(clients[i]);
    }
}
