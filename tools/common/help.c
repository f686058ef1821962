#include "common/help.h"

#include "common/terminal.h"

enum { HELP_COLUMN = 27, HELP_WIDTH = 80 };

static void print_option(const cli_option *option)
{
    int used = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    used += printf("--%s%s%s", option->name, option->argument ? " " : "",
                   option->argument ? option->argument : "");
    if (used > HELP_COLUMN - 2) {
        putchar('\n');
        used = 0;
    }
    printf("%*s", HELP_COLUMN - used, "");
    print_wrapped(stdout, option->help, HELP_COLUMN, HELP_COLUMN, HELP_WIDTH);
}

static void print_group(const char *heading, const cli_option *const *options, size_t group)
{
    for (size_t printed = 0; *options; options++) {
        if ((*options)->group != group)
            continue;
        if (printed++ == 0)
            printf("\n%s:\n", heading);
        print_option(*options);
    }
}

void print_help(const cli_tool *tool, const cli_option *const *options)
{
    printf("Usage: %s %s\n\n", tool->name, tool->usage);
    print_wrapped(stdout, tool->summary, 0, 0, HELP_WIDTH);
    print_group("Options", options, 0);
    print_group("Limits, to raise for a file that you trust", options, 1);
    printf("\nExamples:\n%s\nExit status: 0 done or yes, 1 no, 2 trouble. More in: man %s\n",
           tool->examples, tool->name);
}
