#include "common/fitting.h"

#include "common/command.h"
#include "common/messages.h"
#include "common/text.h"
#include "os/os.h"

#include <stdlib.h>

const char *target_selection;
sd_readings_options reading_options = SD_OPTIONS(sd_readings_options);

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
    else if (undecided)
        advise(err, advice_to_choose(err, "--target-select"));
    sd_checkpoint_free(checkpoint);
    return status;
}

static sd_status fit_after(sd_fit **out, const sd_checkpoint *checkpoint, const char *selection,
                           const sd_needs *needs, const sd_rules *rules, sd_error *err)
{
    sd_dict *dict;
    *out = NULL;
    sd_status status = sd_dict_from_checkpoint(&dict, checkpoint, selection, err);
    if (status == SD_OK)
        status = sd_dict_apply_rules(dict, rules, NULL, err);
    if (status == SD_OK)
        status = sd_fit_new(out, sd_dict_checkpoint(dict), NULL, needs, err);
    sd_dict_free(dict);
    return status;
}

static sd_status fit_before_drops(sd_fit **out, const sd_checkpoint *checkpoint,
                                  const char *selection, const sd_needs *needs,
                                  const sd_rules *rules)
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
                     ? fit_after(out, checkpoint, selection, needs, replacements, NULL)
                     : SD_ERR_NOT_FOUND;
    sd_rules_free(replacements);
    return status;
}

bool has_drops(const sd_rules *reading)
{
    /* They come last in a reading. */
    const sd_rule *last = sd_rules_at(reading, sd_rules_count(reading) - 1);
    return last && last->kind == SD_RULE_DROP;
}

sd_status try_reading(sd_fit **out, const sd_checkpoint *checkpoint, const char *selection,
                      const sd_needs *needs, const sd_rules *rules, sd_error *err)
{
    sd_fit *fuller;
    release_free_memory();
    sd_status status = fit_after(out, checkpoint, selection, needs, rules, err);
    if (status == SD_OK && sd_fit_count(*out) > 0 &&
        fit_before_drops(&fuller, checkpoint, selection, needs, rules) == SD_OK) {
        sd_fit_free(*out);
        *out = fuller;
    }
    return status;
}

sd_status refuse_obstacle(const sd_readings *readings, const char *input, sd_error *err)
{
    const sd_error *obstacle = sd_readings_obstacle(readings);
    if (!obstacle)
        return SD_OK;
    *err = *obstacle;
    if (sd_error_cause(obstacle) != SD_CAUSE_NEEDS_FOLDING)
        return err->status;
    command line = {0};
    command_start(&line, "sd-convert", input, cli.selection);
    command_add(&line, "--fold");
    command_add(&line, "-o");
    command_add_file(&line, free_name_beside(input, "folded"));
    if (prints_text())
        printf("To fold it into plain weights:\n  %s\n", line.text);
    advise(err, formatted("Fold it first, and use the result: %s",
                          prints_text() ? "sd-convert --fold does that." : line.text));
    free(line.text);
    return err->status;
}

sd_status refuse_unlike(sd_error *err, const char *input)
{
    return refuse(
        err, SD_ERR_NOT_FOUND, input,
        "its keys are too unlike the target's, so nothing was written",
        "Tensors are never paired by shape alone. Say which is which with --rule, or give "
        "--by-order if both have the same modules in the same order.");
}
