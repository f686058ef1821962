#include "common/command.h"

#include "common/text.h"
#include "os/os.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_STEM = 200 };

static void add_raw(command *line, const char *text)
{
    line->text = must(realloc(line->text, line->size + strlen(text) + 2));
    char *end = stpcpy(line->text + line->size, line->size ? " " : "");
    line->size = (size_t)(stpcpy(end, text) - line->text);
}

void command_add(command *line, const char *word)
{
    add_raw(line, strcmp(word, "&&") == 0 ? word : shell_word(word));
}

void command_add_file(command *line, const char *path)
{
    add_raw(line, shell_word(path[0] == '-' && path[1] ? formatted("./%s", path) : path));
}

void command_join(command *line, const command *rest)
{
    add_raw(line, rest->text);
}

static void repeat(command *line, const cli_given *given)
{
    const cli_option *option = given->option;
    bool is_brief = option->letter && strchr("oin", option->letter);
    add_raw(line, is_brief ? formatted("-%c", option->letter) : formatted("--%s", option->name));
    if (given->argument && option->letter == 'o')
        command_add_file(line, given->argument);
    else if (given->argument)
        add_raw(line, shell_word(given->argument));
}

void command_repeat(command *line, const cli_option *table)
{
    for (; table->name; table++) {
        for (size_t i = 0; i < cli.given_count; i++) {
            if (cli.given[i].option == table)
                repeat(line, &cli.given[i]);
        }
    }
}

void command_start(command *line, const char *tool, const char *input, const char *selection)
{
    add_raw(line, tool);
    command_add_file(line, input);
    if (selection)
        repeat(line, &(cli_given){&input_options[0], selection});
    if (cli.open.member)
        repeat(line, &(cli_given){&input_options[1], cli.open.member});
    command_repeat(line, &input_options[2]);
}

static const char *free_name(const char *stem, size_t size, const char *tag, const char *ending)
{
    for (unsigned number = 1;; number++) {
        const char *name = formatted("%.*s.%s%s%s", (int)size, stem, tag,
                                     number > 1 ? formatted("%u", number) : "", ending);
        if (!is_taken(name))
            return name;
    }
}

/* A copy without final slashes, which the caller frees, and through *name its last component. */
static char *split_path(const char *input, char **name)
{
    char *path = must(strdup(input));
    for (size_t size = strlen(path); size > 1 && path[size - 1] == '/'; size--)
        path[size - 1] = '\0';
    *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    return path;
}

const char *free_name_here(const char *input, const char *tag)
{
    /* Each member of one input needs a name of its own. */
    const char *member = cli.open.member;
    bool is_number = member && !member[strspn(member, "0123456789")];
    char *stem;
    char *path = split_path(member && !is_number ? member : input, &stem);
    for (char *at = path; member && !is_number && *at; at++)
        *at = (char)(*at == '/' ? '-' : *at);
    stem = member && !is_number ? path : stem;
    tag = is_number ? formatted("%.20s.%s", member, tag) : tag;
    stem += strspn(stem, ".-");
    size_t size = strrchr(stem, '.') ? (size_t)(strrchr(stem, '.') - stem) : strlen(stem);
    const char *name = size > 0 && size <= LONGEST_STEM
                           ? free_name(stem, size, tag, ".pt")
                           : free_name("checkpoint", strlen("checkpoint"), tag, ".pt");
    free(path);
    return name;
}

/* Only endings that say what we will write are kept. */
static const char *ending_of(const char *name)
{
    static const char *const endings[] = {".pth.tar", ".pth", ".pt",
                                          ".ckpt",    ".bin", ".safetensors"};
    size_t size = strlen(name);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (size > strlen(endings[i]) && strcmp(name + size - strlen(endings[i]), endings[i]) == 0)
            return endings[i];
    }
    return "";
}

const char *free_name_beside(const char *input, const char *tag)
{
    char *stem;
    char *path = split_path(input, &stem);
    stem = can_write_in(formatted("%.*s.", (int)(stem - path), path)) ? path : stem;
    const char *ending = ending_of(stem);
    const char *name =
        free_name(stem, strlen(stem) - strlen(ending), tag, ending[0] ? ending : ".pt");
    free(path);
    return name;
}
