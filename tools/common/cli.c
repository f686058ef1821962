#include "common/cli.h"

#include "common/completion.h"
#include "common/help.h"
#include "common/messages.h"
#include "common/progress.h"
#include "os/os.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_OPTIONS = 64, FIRST_LONG_CODE = 256 };

cli_settings cli = {.open = {.struct_size = sizeof(sd_open_options), .no_mapping = true}};

static bool wants_help;
static bool wants_version;
static const char *shell;

const cli_option input_options[] = {
    {0, "select", "PATH", "only this part, such as state_dict or models/0/ema",
     .text = &cli.selection},
    {0, "member", "NAME", "one of several checkpoints in an archive or folder, or a save's number",
     .text = &cli.open.member},
    {0, "max-depth", "N", "accept N levels of nesting (default 2000)",
     .number = &cli.open.max_depth, .group = 1},
    {0, "max-paths", "N", "accept N paths (default 5000000 more than values)",
     .number = &cli.open.max_paths, .group = 1},
    {0, "max-pickle-size", "SIZE", "accept a pickle of this size (default 4GiB)",
     .number = &cli.open.max_pickle_size, .group = 1},
    {0, "max-inflation", "SIZE", "unpack this much beyond 100-fold (default 1GiB)",
     .number = &cli.open.max_inflation, .group = 1},
    {0, "max-expansion", "SIZE", "read this much of repeating views (default 16GiB)",
     .number = &cli.open.max_expansion, .group = 1},
    {0},
};

static const cli_option common_options[] = {
    {0, "json", NULL, "print one JSON document", .flag = &cli.json},
    {'q', "quiet", NULL, "print only warnings and errors", .flag = &cli.quiet},
    {'j', "threads", "N", "use N threads (default: the CPUs available)", .number = &cli.threads},
    {'h', "help", NULL, "print this help", .flag = &wants_help},
    {0, "version", NULL, "print the version", .flag = &wants_version},
    {0, "completion", "SHELL", "print the completion script for bash or zsh", "bash zsh",
     .text = &shell},
    {0},
};

void *must(void *allocated)
{
    if (!allocated) {
        fprintf(stderr, "%s: out of memory\n", cli.tool->name);
        _Exit(EXIT_TROUBLE);
    }
    return allocated;
}

bool is_ok(sd_status status)
{
    if (status == SD_ERR_MEMORY)
        must(NULL);
    return status == SD_OK;
}

/* When an allocation fails, jansson may drop a letter from a key, leave out a value or crash. */
static void *allocate_for_json(size_t size)
{
    int code = errno;
    void *allocated = cli.is_saving ? malloc(size) : must(malloc(size));
    errno = allocated ? code : errno;
    return allocated;
}

void cli_usage_error(const char *format, ...)
{
    sd_error err = {.status = SD_ERR_ARGUMENT};
    char raw[sizeof err.message];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    sd_text_escape(err.message, sizeof err.message, raw, strlen(raw));
    snprintf(err.advice, sizeof err.advice, "See the options and examples with: %s --help",
             cli.tool->name);
    exit(cli_finish(report_error(&err)));
}

static bool parse_number(const char *text, uint64_t *number)
{
    static const char prefixes[] = "KMGT";
    char *unit;
    long double value = strtold(text, &unit);
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    bool binary = prefix && strcasecmp(unit + 1, "iB") == 0;
    if (*unit && !(prefix && (binary || !unit[1] || strcasecmp(unit + 1, "B") == 0)))
        return false;
    if (prefix)
        value = roundl(value * powl(binary ? 1024 : 1000, (long double)(prefix - prefixes + 1)));
    if (!isdigit((unsigned char)text[0]) || value > (long double)INT64_MAX ||
        value != floorl(value))
        return false;
    *number = (uint64_t)value;
    return true;
}

static bool parse_real(const char *text, double *real)
{
    char *end;
    *real = strtod(text, &end);
    return end != text && !*end && *real >= 0;
}

void cli_append(cli_list *list, const char *item)
{
    list->items = must(realloc(list->items, (list->count + 1) * sizeof *list->items));
    list->items[list->count++] = item;
}

static void apply_option(const cli_option *option, int argc, char **argv)
{
    cli.given = must(realloc(cli.given, (cli.given_count + 1) * sizeof *cli.given));
    cli.given[cli.given_count++] = (cli_given){option, option->argument ? optarg : NULL};
    if (option->flag)
        *option->flag = true;
    if (option->text)
        *option->text = optarg;
    if (option->number && !parse_number(optarg, option->number))
        cli_usage_error("--%s takes a whole number, not '%s'", option->name, optarg);
    if (option->real && !parse_real(optarg, option->real))
        cli_usage_error("--%s takes a number that is not negative, not '%s'", option->name, optarg);
    if (option->list)
        cli_append(option->list, optarg);
    if (option->pairs) {
        if (optind >= argc)
            cli_usage_error("--%s takes two arguments: %s", option->name, option->argument);
        cli_append(option->pairs, optarg);
        cli_append(option->pairs, argv[optind++]);
    }
}

typedef struct parser {
    const cli_option *options[MOST_OPTIONS + 1];
    struct option long_options[MOST_OPTIONS + 1];
    char letters[2 * MOST_OPTIONS + 2];
    size_t count;
} parser;

static void add_options(parser *p, const cli_option *table)
{
    for (const cli_option *option = table; option && option->name && p->count < MOST_OPTIONS;
         option++) {
        int code = option->letter ? option->letter : FIRST_LONG_CODE + (int)p->count;
        p->long_options[p->count] =
            (struct option){option->name, option->argument != NULL, NULL, code};
        p->options[p->count++] = option;
        size_t used = strlen(p->letters);
        if (option->letter)
            snprintf(p->letters + used, sizeof p->letters - used, "%c%s", option->letter,
                     option->argument ? ":" : "");
    }
}

static const cli_option *find_option(const parser *p, int code)
{
    for (size_t i = 0; i < p->count; i++) {
        if (p->long_options[i].val == code)
            return p->options[i];
    }
    return NULL;
}

static void parse(const parser *p, int argc, char **argv)
{
    for (int code; (code = getopt_long(argc, argv, p->letters, p->long_options, NULL)) != -1;) {
        const cli_option *option = find_option(p, code == ':' || code == '?' ? optopt : code);
        if (option && code == ':')
            cli_usage_error("--%s needs its %s", option->name, option->argument);
        if (option && code == '?')
            cli_usage_error("--%s takes no argument", option->name);
        if (!option && optopt)
            cli_usage_error("there is no option -%c", optopt);
        if (!option)
            cli_usage_error("there is no option %s", argv[optind - 1]);
        apply_option(option, argc, argv);
    }
}

void cli_start(const cli_tool *tool, int argc, char **argv)
{
    reserve_standard_streams();
    ignore_file_size_signal();
    cli.tool = tool;
    json_set_alloc_funcs(allocate_for_json, free);
    parser p = {.letters = ":"};
    for (size_t i = 0; i < COUNT_OF(tool->options); i++)
        add_options(&p, tool->options[i]);
    add_options(&p, common_options);
    parse(&p, argc, argv);
    if (wants_help)
        print_help(tool, p.options);
    else if (wants_version)
        printf("%s %s\n", tool->name, sd_version());
    else if (shell && !print_completion(shell, tool, p.options))
        cli_usage_error("--completion takes bash or zsh, not '%s'", shell);
    if (wants_help || wants_version || shell)
        exit(cli_finish(EXIT_YES));
    cli.inputs = argv + optind;
    cli.input_count = (size_t)(argc - optind);
    if (cli.input_count < tool->fewest_inputs || cli.input_count > tool->most_inputs)
        cli_usage_error("too %s inputs; usage: %s %s",
                        cli.input_count < tool->fewest_inputs ? "few" : "many", tool->name,
                        tool->usage);
}

int cli_finish(int status)
{
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "%s: cannot write the results: %s\n", cli.tool->name, strerror(errno));
        status = EXIT_TROUBLE;
    }
    if (cli.gpu_has_hung)
        _Exit(status);
    return status;
}

sd_status cli_open(sd_checkpoint **out, const char *path, sd_error *err)
{
    static bool read_standard_input;
    if (strcmp(path, "-") == 0 && read_standard_input)
        cli_usage_error("only one input can be -");
    read_standard_input |= strcmp(path, "-") == 0;
    waiting_start("Reading");
    sd_status status = sd_checkpoint_open(out, path, &cli.open, err);
    waiting_end();
    if (status == SD_OK && sd_checkpoint_caveat(*out))
        warning(path, "%s", sd_checkpoint_caveat(*out));
    return status;
}
