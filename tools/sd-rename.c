#include "common/draft.h"
#include "common/fitting.h"
#include "common/messages.h"
#include "common/progress.h"
#include "common/rewrite.h"
#include "common/text.h"
#include "os/os.h"
#include "reports/fit.h"

#include <stdio.h>
#include <stdlib.h>

static cli_list replacements;
static cli_list keeps;
static cli_list drops;
static const char *like;
static const char *draft;

static const cli_option options[] = {
    {0, "rule", "PATTERN REPLACEMENT",
     "replace a regular expression in keys, as re.sub does; \\1 is a group. Repeatable, in order",
     .pairs = &replacements},
    {0, "keep", "GLOB", "drop all keys but those that match, by their old names. Repeatable",
     .list = &keeps},
    {0, "drop", "GLOB", "drop the keys that match, by their old names. Repeatable", .list = &drops},
    {0, "like", "TARGET", "work out the rules that make IN fit the model in TARGET", .text = &like},
    {0, "by-order", NULL, "for --like: pair what names leave open by its order in the two files",
     .flag = &reading_options.by_order},
    {0, "draft", "FILE", "for --like: write a recipe for sd-convert, and no checkpoint",
     .text = &draft},
    {0},
};

static const cli_tool tool = {
    .name = "sd-rename",
    .usage = "IN (RULES | --like TARGET) (-o OUT | -i | -n) [OPTIONS]",
    .summary = "Renames and drops the keys of a model's state dict, by your rules or by those that "
               "make it fit another checkpoint of the model. All else stays.",
    .options = {options, target_options, rewrite_options, input_options},
    .examples = "  sd-rename ckpt.pt --like model.pt -o fixed.pt\n"
                "  sd-rename ckpt.pt --rule '\\.gamma$' .weight --drop 'head.*' -n\n"
                "  sd-rename timm.pt --like vit.pt --by-order --draft recipe.json\n"
                "  sd-rename dino.pt --keep 'teacher.*' --like vit.pt -o teacher.pt\n",
    .fewest_inputs = 1,
    .most_inputs = 1,
};

static sd_rules *given;
static sd_needs *needs;
static sd_readings *readings;
static sd_fit *outcome; /* of --like */

static sd_status read_rules(sd_error *err)
{
    sd_status status = sd_rules_new(&given, err);
    for (size_t i = 0; i < keeps.count && status == SD_OK; i++)
        status = sd_rules_add(given, SD_RULE_KEEP, keeps.items[i], NULL, err);
    for (size_t i = 0; i < drops.count && status == SD_OK; i++)
        status = sd_rules_add(given, SD_RULE_DROP, drops.items[i], NULL, err);
    for (size_t i = 0; i < replacements.count && status == SD_OK; i += 2)
        status = sd_rules_add(given, SD_RULE_REPLACE, replacements.items[i],
                              replacements.items[i + 1], err);
    return status;
}

static sd_status refuse_to_choose(const rewrite *job, sd_error *err)
{
    command start = {0};
    command end = {0};
    /* The readings' globs see the names after the given replacements, so no one command has both.
     */
    if (replacements.count == 0 && can_be_reread(job->input)) {
        command_start(&start, tool.name, job->input, cli.selection);
        command_add_rules(&start, given);
        command_repeat(&end, rewrite_options);
    }
    report_remarks(readings, job->input);
    report_readings(readings, start.text, end.text);
    free(start.text);
    free(end.text);
    return refuse(
        err, SD_ERR_AMBIGUOUS, job->input,
        formatted("%s readings fit equally well, so nothing was written",
                  count_text(sd_readings_total(readings))),
        formatted("Give the rules of one, or narrow --like with --keep, --drop or --rule. "
                  "%s --draft writes a recipe that you can correct.",
                  reading_options.by_order ? "The order of the two files does not settle it."
                                           : "--by-order goes by the order of the two files."));
}

static sd_status give_up(const rewrite *job, sd_error *err)
{
    sd_status status = sd_fit_new(&outcome, job->checkpoint, job->edit.selection, needs, err);
    if (status != SD_OK)
        return status;
    if (cli.json)
        fit_as_json(outcome);
    if (prints_text())
        print_fit(outcome);
    report_remarks(readings, job->input);
    if (sd_fit_summarize(outcome)->partial > 0)
        return refuse(err, SD_ERR_NOT_FOUND, job->input,
                      "it is one rank's part of a model, so nothing was written",
                      "Merge the files of all ranks first.");
    if (sd_fit_summarize(outcome)->flat_parameters > 0)
        return refuse(err, SD_ERR_NOT_FOUND, job->input,
                      "no rename can fix FSDP flat parameters, so nothing was written",
                      "Save the model again with StateDictType.FULL_STATE_DICT.");
    return refuse_unlike(err, job->input);
}

static sd_status rename_like(rewrite *job, sd_error *err)
{
    sd_status status = open_needs(&needs, like, err);
    waiting_start("Matching keys");
    if (status == SD_OK)
        status = sd_readings_find(&readings, job->checkpoint, job->edit.selection, needs,
                                  &reading_options, err);
    waiting_end();
    if (status == SD_OK)
        status = refuse_obstacle(readings, job->input, err);
    if (status != SD_OK)
        return status;
    if (sd_readings_count(readings) != 1)
        return sd_readings_count(readings) ? refuse_to_choose(job, err) : give_up(job, err);
    const sd_rules *rules = sd_readings_at(readings, 0);
    /* Only a trial beforehand can tell of the shapes that drops take away. */
    if (has_drops(rules))
        status = try_reading(&outcome, job->checkpoint, job->edit.selection, needs, rules, err);
    if (status == SD_OK)
        status = sd_checkpoint_apply_rules(job->checkpoint, rules, &job->edit, err);
    if (status == SD_OK && !outcome)
        status = sd_fit_new(&outcome, job->checkpoint, job->edit.selection, needs, err);
    if (status != SD_OK)
        return status;
    job->exit_status = sd_fit_count(outcome) ? EXIT_NO : EXIT_YES;
    if (prints_text() && sd_rules_count(rules) > 0) {
        printf("Rules:\n");
        print_rules(rules, SIZE_MAX);
    }
    return SD_OK;
}

static sd_status edit(rewrite *job, sd_error *err)
{
    sd_status status = sd_rules_count(given)
                           ? sd_checkpoint_apply_rules(job->checkpoint, given, &job->edit, err)
                           : SD_OK;
    /* A --keep that matches nothing is a slip, and drops everything. */
    job->loss_wanted = !like && rewrite_count(job, SD_CHANGE_UNUSED_RULE) == 0;
    return status == SD_OK && like ? rename_like(job, err) : status;
}

static void remark(const rewrite *job, const sd_listing *result)
{
    (void)result;
    if (rewrite_count(job, SD_CHANGE_UNUSED_RULE) > 0)
        note(job->input, "rules see the keys of a model's state dict, without the path to it; "
                         "sd-convert --weights-only drops what lies around that");
    if (!like)
        return;
    bool fits = sd_fit_count(outcome) == 0;
    const sd_fit_summary *totals = sd_fit_summarize(outcome);
    if (cli.json) {
        json_field("rules", rules_as_json(sd_readings_at(readings, 0)));
        json_field("fits", json_boolean(fits));
        misfits_as_json("missing", outcome, SD_MISFIT_MISSING);
        misfits_as_json("mismatched", outcome, SD_MISFIT_MISMATCHED);
    } else if (prints_text() && fits) {
        printf("The result fits %s\n", escaped(like));
    } else if (prints_text()) {
        printf(
            "\nWhat no rule fixes; unexpected and mismatched keys are left out of the result.\n");
        print_fit(outcome);
    }
    report_remarks(readings, job->input);
    if (!fits)
        warning(job->input, "the result lacks %s, so it needs strict=False",
                counted(totals->missing + totals->mismatched, "key"));
}

static int run(void)
{
    sd_error err;
    if (read_rules(&err) != SD_OK)
        return report_error(&err);
    int status = rewrite_run(&(rewrite_steps){.edit = edit, .remark = remark});
    bool stopped = readings && sd_readings_count(readings) != 1 && !sd_readings_obstacle(readings);
    if (stopped && cli.json && json_started()) {
        json_field("written", json_false());
        json_finish();
    }
    /* That nothing fits is an answer, not trouble. */
    return stopped && outcome ? EXIT_NO : status;
}

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    if (!like && replacements.count + keeps.count + drops.count == 0)
        cli_usage_error("say what to change, with --rule, --keep, --drop or --like");
    if (!like && (target_selection || reading_options.by_order || draft))
        cli_usage_error("--target-select, --by-order and --draft need --like");
    if (draft && (rewriting.output || rewriting.in_place))
        cli_usage_error("--draft writes no checkpoint, so leave out -o and -i");
    if (draft && replacements.count + keeps.count + drops.count > 0)
        cli_usage_error(
            "a draft starts from the keys of IN, so apply --rule, --keep and --drop first");
    if (draft)
        return cli_finish(write_draft(cli.inputs[0], like, draft));
    int status = run();
    sd_fit_free(outcome);
    sd_readings_free(readings);
    sd_needs_free(needs);
    sd_rules_free(given);
    return cli_finish(status);
}
