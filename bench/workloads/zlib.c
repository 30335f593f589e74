/* Compresses a web server's access log, and verifies the result by decompressing it. */
#include "workloads/workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { INPUT_SIZE = 32 * 1024, MAX_LINE_SIZE = 128 };

static char input[INPUT_SIZE + MAX_LINE_SIZE];

static void generate_input(const trial *trial_config)
{
    (void)trial_config;
    unsigned seed = 1;
    for (int length = 0; length < INPUT_SIZE;) {
        int value = rand_r(&seed);
        length += snprintf(input + length, MAX_LINE_SIZE,
                           "192.0.2.%d \"GET /items/%d HTTP/1.1\" 200 %d\n", value % 251,
                           value % 99991, value % 8191);
    }
}

static void check_status(int status, const char *function_name)
{
    if (status != Z_OK)
        exit_with_error("zlib: %s: %s", function_name, zError(status));
}

static void compress_and_verify(void)
{
    Bytef compressed[INPUT_SIZE];
    Bytef output[INPUT_SIZE];
    uLongf compressed_size = sizeof compressed;
    uLongf output_size = sizeof output;
    check_status(compress(compressed, &compressed_size, (const Bytef *)input, INPUT_SIZE),
                 "compress");
    check_status(uncompress(output, &output_size, compressed, compressed_size), "uncompress");
    if (output_size != INPUT_SIZE || memcmp(output, input, INPUT_SIZE) != 0)
        exit_with_error("zlib: the %lu decompressed bytes differ from the %d input bytes",
                        output_size, INPUT_SIZE);
    workload_add_progress(1);
}

const workload workload_zlib = {.prepare = generate_input, .run_job = compress_and_verify};
