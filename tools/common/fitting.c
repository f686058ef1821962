#include "common/fitting.h"

#include "common/messages.h"
#include "common/text.h"
#include "reports/fit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *target_selection;

const cli_option target_options[] = {
    {0, "target-select", "PATH", "the state dict in TARGET, if it holds several",
     .text = &target_selection},
    {0},
};

sd_status open_needs(sd_needs **out, const char *target, sd_error *err)
{
    sd_checkpoint *checkpoint;
    *out = NULL;
    sd_status status = cli_open(&checkpoint, target, err);
    if (status != SD_OK)
        return status;
    status = sd_needs_from_checkpoint(out, checkpoint, target_selection, err);
    bool undecided = status == SD_ERR_AMBIGUOUS;
    /* Two checkpoints of one training run keep the model in the same place. */
    if (undecided && !target_selection && cli.selection &&
        sd_needs_from_checkpoint(out, checkpoint, cli.selection, NULL) == SD_OK)
        status = SD_OK;
    else if (undecided && strchr(err->advice, ':'))
        advise(err, formatted("Choose one with --target-select%s", strchr(err->advice, ':')));
    sd_checkpoint_free(checkpoint);
    return status;
}

static sd_status fit_after(sd_fit **out, const sd_checkpoint *checkpoint, const sd_needs *needs,
                           const sd_rules *rules, sd_error *err)
{
    sd_dict *dict;
    *out = NULL;
    sd_status status = sd_dict_from_checkpoint(&dict, checkpoint, cli.selection, err);
    if (status == SD_OK)
        status = sd_dict_apply_rules(dict, rules, NULL, err);
    if (status == SD_OK)
        status = sd_fit_new(out, sd_dict_checkpoint(dict), NULL, needs, err);
    sd_dict_free(dict);
    return status;
}

static sd_status fit_before_drops(sd_fit **out, const sd_checkpoint *checkpoint,
                                  const sd_needs *needs, const sd_rules *rules)
{
    sd_rules *replacements;
    sd_status status = sd_rules_new(&replacements, NULL);
    for (size_t i = 0; i < sd_rules_count(rules) && status == SD_OK; i++) {
        const sd_rule *rule = sd_rules_at(rules, i);
        if (rule->kind == SD_RULE_REPLACE)
            status = sd_rules_add(replacements, rule->kind, rule->pattern, rule->replacement, NULL);
    }
    if (status == SD_OK)
        status = sd_rules_count(replacements) < sd_rules_count(rules)
                     ? fit_after(out, checkpoint, needs, replacements, NULL)
                     : SD_ERR_NOT_FOUND;
    sd_rules_free(replacements);
    return status;
}

sd_status try_reading(sd_fit **out, const sd_checkpoint *checkpoint, const sd_needs *needs,
                      const sd_rules *rules, sd_error *err)
{
    sd_fit *fuller;
    sd_status status = fit_after(out, checkpoint, needs, rules, err);
    if (status == SD_OK && sd_fit_count(*out) > 0 &&
        fit_before_drops(&fuller, checkpoint, needs, rules) == SD_OK) {
        sd_fit_free(*out);
        *out = fuller;
    }
    return status;
}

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

static void add_option(command *line, const char *name, const char *argument)
{
    add_raw(line, name);
    add_raw(line, shell_word(argument));
}

void command_add_rules(command *line, const sd_rules *rules)
{
    for (size_t i = 0; i < sd_rules_count(rules); i++)
        add_raw(line, rule_text(sd_rules_at(rules, i)));
}

void command_start(command *line, const char *tool, const char *input)
{
    add_raw(line, tool);
    command_add_file(line, input);
    if (cli.selection)
        add_option(line, "--select", cli.selection);
    if (cli.open.max_depth)
        add_option(line, "--max-depth", formatted("%" PRIu64, cli.open.max_depth));
    if (cli.open.max_paths)
        add_option(line, "--max-paths", formatted("%" PRIu64, cli.open.max_paths));
    if (cli.open.max_pickle_size)
        add_option(line, "--max-pickle-size", formatted("%" PRIu64, cli.open.max_pickle_size));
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

char *name_for_fixed(const char *input)
{
    char *path = must(strdup(input));
    for (size_t size = strlen(path); size > 1 && path[size - 1] == '/'; size--)
        path[size - 1] = '\0';
    const char *slash = strrchr(path, '/');
    bool beside = !slash || access(formatted("%.*s/", (int)(slash - path), path), W_OK) == 0;
    const char *stem = beside ? path : slash + 1;
    const char *ending = ending_of(stem);
    const char *name;
    struct stat info;
    unsigned attempt = 0;
    do {
        attempt++;
        name = formatted("%.*s.fixed%s%s", (int)(strlen(stem) - strlen(ending)), stem,
                         attempt > 1 ? formatted("%u", attempt) : "", ending[0] ? ending : ".pt");
    } while (lstat(name, &info) == 0);
    free(path);
    return must(strdup(name));
}

bool can_be_reread(const char *path)
{
    struct stat info;
    return strcmp(path, "-") != 0 && strncmp(path, "/dev/fd/", 8) != 0 &&
           strcmp(path, "/dev/stdin") != 0 && stat(path, &info) == 0 &&
           (S_ISREG(info.st_mode) || S_ISDIR(info.st_mode));
}
