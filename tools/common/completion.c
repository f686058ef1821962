#include "common/completion.h"

#include <stdio.h>
#include <string.h>

static bool takes_file(const cli_option *option)
{
    static const char *const names[] = {"OUT", "FILE", "TARGET", "OLDER", "DIR"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(option->argument, names[i]) == 0)
            return true;
    }
    return false;
}

static void print_bash(const cli_tool *tool, const cli_option *const *options)
{
    printf("_%s() {\n    case $3 in\n", tool->name);
    for (const cli_option *const *next = options; *next; next++) {
        const cli_option *option = *next;
        if (!option->argument || takes_file(option))
            continue;
        printf("    --%s", option->name);
        if (option->letter)
            printf(" | -%c", option->letter);
        printf(") compopt +o default; mapfile -t COMPREPLY < <(compgen -W '%s' -- \"$2\"); return "
               ";;\n",
               option->choices ? option->choices : "");
    }
    printf("    esac\n    [[ $2 != -* ]] || mapfile -t COMPREPLY < <(compgen -W '");
    for (; *options; options++)
        printf("--%s ", (*options)->name);
    printf("' -- \"$2\")\n}\ncomplete -o default -F _%s %s\n", tool->name, tool->name);
}

static void print_zsh_text(const char *text)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr("[]:\\", *text) ? "\\" : "", *text);
    }
}

static void print_zsh_option(const cli_option *option, const char *spelling)
{
    printf("    '%s%s[", option->list || option->pairs ? "*" : "", spelling);
    print_zsh_text(option->help);
    putchar(']');
    if (option->pairs)
        printf(":%s: ", option->argument);
    if (option->choices)
        printf(":%s:(%s)", option->argument, option->choices);
    else if (option->argument)
        printf(":%s:%s", option->argument, takes_file(option) ? "_files" : " ");
    printf("' \\\n");
}

static void print_zsh(const cli_tool *tool, const cli_option *const *options)
{
    printf("#compdef %s\n_arguments -s -S \\\n", tool->name);
    for (; *options; options++) {
        const cli_option *option = *options;
        char spelling[64];
        snprintf(spelling, sizeof spelling, "--%s%s", option->name, option->argument ? "=" : "");
        print_zsh_option(option, spelling);
        snprintf(spelling, sizeof spelling, "-%c%s", option->letter, option->argument ? "+" : "");
        if (option->letter)
            print_zsh_option(option, spelling);
    }
    printf("    '*:checkpoint:_files'\n");
}

bool print_completion(const char *shell, const cli_tool *tool, const cli_option *const *options)
{
    if (strcmp(shell, "bash") == 0)
        print_bash(tool, options);
    else if (strcmp(shell, "zsh") == 0)
        print_zsh(tool, options);
    else
        return false;
    return true;
}
