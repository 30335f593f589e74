#include "options.h"

#include <errno.h>
#include <evoffload/pool.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_SECONDS = 86400 };

static const char usage[] =
    "Usage: evo-fileserver --root DIR [OPTION]...\n"
    "Serve the files under DIR over HTTP.\n"
    "\n"
    "  --root DIR               the directory to serve\n"
    "  --port N                 the TCP port; 0 selects an unused one (default 8080)\n"
    "  --bind ADDRESS           the local address, such as 0.0.0.0 or :: (default 127.0.0.1)\n"
    "  --dotfiles               also serve names that start with a dot, such as .git\n"
    "  --metrics                serve Prometheus metrics at /-/metrics\n"
    "  --sendfile               use sendfile() for large files; never overwrite one in place\n"
    "  --loops N                event loops, which share the disk workers (default 1)\n"
    "  --threads N              maximum number of disk workers (default 16)\n"
    "  --queue N                maximum queued requests; further ones get 503 (default 1024)\n"
    "  --timeout SECONDS        time limit for a response to begin; then 504 (default 30)\n"
    "  --idle-timeout SECONDS   time limit for a client to send a complete request, or to\n"
    "                           read more of a response (default 60)\n"
    "  --drain-timeout SECONDS  time limit for responses after SIGTERM (default 30)\n"
    "  --max-connections N      further clients wait to be accepted (default 10000)\n"
    "  --max-header-size BYTES  limit on the request line and headers (default 16384)\n"
    "  --help, --version\n"
    "\n"
    "/-/health responds even if the disk is stalled.\n"
    "SIGTERM or SIGINT finishes pending responses and exits; a second signal exits immediately.\n";

void exit_with_error(int exit_code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("evo-fileserver: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputs(exit_code == EXIT_USAGE ? "\nTry 'evo-fileserver --help'.\n" : "\n", stderr);
    exit(exit_code);
}

void *require_object(void *object, const char *description)
{
    if (!object)
        exit_with_error(EXIT_FAILURE, "cannot create %s: %s", description, evo_strerror(-errno));
    return object;
}

struct timeval convert_ms_to_timeval(int duration_ms)
{
    return (struct timeval){.tv_sec = duration_ms / 1000, .tv_usec = duration_ms % 1000 * 1000};
}

static int parse_integer(const char *option_name, int min_value, int max_value)
{
    char *end;
    long number = strtol(optarg, &end, 10);
    if (end == optarg || *end || number < min_value || number > max_value)
        exit_with_error(EXIT_USAGE, "--%s takes an integer from %d to %d, not '%s'", option_name,
                        min_value, max_value, optarg);
    return (int)number;
}

static int parse_seconds_as_ms(const char *option_name)
{
    char *end;
    double seconds = strtod(optarg, &end);
    if (end == optarg || *end || !(seconds >= 0.001 && seconds <= MAX_SECONDS))
        exit_with_error(EXIT_USAGE, "--%s takes a number of seconds from 0.001 to %d, not '%s'",
                        option_name, MAX_SECONDS, optarg);
    return (int)(seconds * 1000);
}

static void apply_option(struct options *options, int option_code, const char *option_name)
{
    switch (option_code) {
    case 'r':
        options->root = optarg;
        break;
    case 'b':
        options->bind_address = optarg;
        break;
    case 'd':
        options->serves_dotfiles = true;
        break;
    case 'm':
        options->serves_metrics = true;
        break;
    case 'f':
        options->use_sendfile = true;
        break;
    case 'p':
        options->port = parse_integer(option_name, 0, 65535);
        break;
    case 'l':
        options->loop_count = parse_integer(option_name, 1, MAX_LOOPS);
        break;
    case 't':
        options->thread_count = parse_integer(option_name, 1, EVO_MAX_THREADS);
        break;
    case 'q':
        options->queue_capacity = parse_integer(option_name, 0, 1000000);
        break;
    case 'c':
        options->max_connections = parse_integer(option_name, 1, 1000000);
        break;
    case 's':
        options->max_header_size = parse_integer(option_name, 256, 1024 * 1024);
        break;
    case 'T':
        options->timeout_ms = parse_seconds_as_ms(option_name);
        break;
    case 'I':
        options->idle_timeout_ms = parse_seconds_as_ms(option_name);
        break;
    case 'D':
        options->drain_timeout_ms = parse_seconds_as_ms(option_name);
        break;
    case 'V':
        printf("evo-fileserver %s\n", evo_version());
        exit(EXIT_SUCCESS);
    default:
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    }
}

struct options options_parse(int argc, char **argv)
{
    static const struct option long_options[] = {
        {"root", required_argument, NULL, 'r'},
        {"bind", required_argument, NULL, 'b'},
        {"port", required_argument, NULL, 'p'},
        {"dotfiles", no_argument, NULL, 'd'},
        {"metrics", no_argument, NULL, 'm'},
        {"sendfile", no_argument, NULL, 'f'},
        {"loops", required_argument, NULL, 'l'},
        {"threads", required_argument, NULL, 't'},
        {"queue", required_argument, NULL, 'q'},
        {"max-connections", required_argument, NULL, 'c'},
        {"max-header-size", required_argument, NULL, 's'},
        {"timeout", required_argument, NULL, 'T'},
        {"idle-timeout", required_argument, NULL, 'I'},
        {"drain-timeout", required_argument, NULL, 'D'},
        {"version", no_argument, NULL, 'V'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct options options = {
        .bind_address = "127.0.0.1",
        .port = 8080,
        .loop_count = 1,
        .thread_count = 16,
        .queue_capacity = 1024,
        .max_connections = 10000,
        .max_header_size = 16384,
        .timeout_ms = 30000,
        .idle_timeout_ms = 60000,
        .drain_timeout_ms = 30000,
    };
    for (;;) {
        const char *argument = argv[optind];
        int index = 0;
        int option_code = getopt_long(argc, argv, "+:h", long_options, &index);
        if (option_code == -1)
            break;
        if (option_code == ':')
            exit_with_error(EXIT_USAGE, "%s requires a value", argument);
        if (option_code == '?')
            exit_with_error(EXIT_USAGE, "unknown option '%s'", argument);
        apply_option(&options, option_code, long_options[index].name);
    }
    if (optind < argc)
        exit_with_error(EXIT_USAGE, "unexpected argument '%s'", argv[optind]);
    if (!options.root)
        exit_with_error(EXIT_USAGE, "--root is required");
    return options;
}
