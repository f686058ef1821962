/* The command line that all tools share. One table per group of options drives parsing and --help.
 */
#ifndef SD_TOOLS_CLI_H
#define SD_TOOLS_CLI_H

#include <statedict/statedict.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum { EXIT_YES = 0, EXIT_NO = 1, EXIT_TROUBLE = 2 };

typedef struct cli_list {
    const char **items;
    size_t count;
} cli_list;

void cli_append(cli_list *list, const char *item);

/* The one target that is set says how the argument is read. A table ends with a NULL name. */
typedef struct cli_option {
    char letter; /* 0 if it has none */
    const char *name;
    const char *argument; /* its name in --help */
    const char *help;
    const char *choices; /* the usual arguments, between spaces, for a shell to offer */
    bool *flag;
    const char **text;
    uint64_t *number; /* a whole number; KB, MB, GB, KiB and so on multiply it */
    double *real;     /* not negative */
    cli_list *list;   /* may be repeated */
    cli_list *pairs;  /* may be repeated, and takes two arguments */
    size_t group;     /* in --help; 1 for the limits, which few users need */
} cli_option;

typedef struct cli_tool {
    const char *name;
    const char *usage; /* what follows the name */
    const char *summary;
    const cli_option *options[6]; /* the common ones are added */
    const char *examples;
    size_t fewest_inputs;
    size_t most_inputs;
} cli_tool;

typedef struct cli_given {
    const cli_option *option;
    const char *argument; /* NULL for a flag; the first of a pair */
} cli_given;

/* What the common options and the remaining arguments say. */
typedef struct cli_settings {
    const cli_tool *tool;
    char **inputs;
    size_t input_count;
    cli_given *given; /* every option, in order */
    size_t given_count;
    bool json;
    bool quiet;
    uint64_t threads;
    const char *selection;
    sd_open_options open;
    bool gpu_has_hung; /* so cli_finish() ends the process, as CUDA's clean-up might never */
    bool is_saving;    /* so a lack of memory is left to the library, which removes its files */
} cli_settings;

extern cli_settings cli;

/* --select, --member, and then the limits, for tools that read checkpoints. */
extern const cli_option input_options[];

/* Ends the process after --help, --version or a mistake. */
void cli_start(const cli_tool *tool, int argc, char **argv);

_Noreturn void cli_usage_error(const char *format, ...) PRINTF_LIKE(1);

/* What main() returns: status, unless the results could not be written. */
int cli_finish(int status);

/* Opens an input with the limits that the options set. */
sd_status cli_open(sd_checkpoint **out, const char *path, sd_error *err);

/* Ends the process if an allocation gave NULL. No tool allocates while a file is half written. */
void *must(void *allocated);

/* For a call that a report can do without. A lack of memory still ends the program. */
bool is_ok(sd_status status);

#endif
