#include "common/into.h"

#include "common/fitting.h"
#include "common/messages.h"
#include "common/progress.h"
#include "common/terminal.h"
#include "common/text.h"
#include "reports/fit.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_RULES = 20 };

typedef struct inquiry {
    const char *input;
    const char *target;
    sd_checkpoint *checkpoint;
    sd_needs *needs;
    sd_fit *fit;
    sd_readings *readings; /* NULL if it fits */
    sd_fit *after;         /* the first reading; NULL if there is none, or it cannot be applied */
    sd_error obstacle;
} inquiry;

/* Nothing needs the checkpoint's old keys after this, so plain renaming spares the copy. */
static sd_status fit_before_and_after(inquiry *q, bool is_flat, sd_error *err)
{
    const sd_rules *rules = sd_readings_at(q->readings, 0);
    bool needs_copy = !is_flat || has_drops(rules);
    if (sd_rules_count(rules) > 0 && needs_copy)
        try_reading(&q->after, q->checkpoint, cli.selection, q->needs, rules, &q->obstacle);
    sd_status status = sd_fit_new(&q->fit, q->checkpoint, cli.selection, q->needs, err);
    if (status != SD_OK || sd_rules_count(rules) == 0 || needs_copy)
        return status;
    sd_edit_options options = SD_OPTIONS(sd_edit_options);
    options.selection = cli.selection;
    if (sd_checkpoint_apply_rules(q->checkpoint, rules, &options, &q->obstacle) == SD_OK)
        sd_fit_new(&q->after, q->checkpoint, cli.selection, q->needs, &q->obstacle);
    return SD_OK;
}

static sd_status inquire(inquiry *q, sd_error *err)
{
    /* The target comes first, since only its needs stay in memory. */
    sd_status status = open_needs(&q->needs, q->target, err);
    if (status == SD_OK)
        status = cli_open(&q->checkpoint, q->input, err);
    if (status == SD_OK)
        status = sd_fit_new(&q->fit, q->checkpoint, cli.selection, q->needs, err);
    if (status != SD_OK || sd_fit_count(q->fit) == 0)
        return status;
    bool is_flat = !sd_fit_summarize(q->fit)->needs_extraction;
    /* It has a copy of each key that is amiss, and is quickly made again after the search. */
    sd_fit_free(q->fit);
    q->fit = NULL;
    waiting_start("Matching keys");
    status = sd_readings_new(&q->readings, q->checkpoint, cli.selection, q->needs, err);
    if (status == SD_OK)
        status = fit_before_and_after(q, is_flat, err);
    waiting_end();
    if (q->obstacle.status != SD_ERR_MEMORY)
        return status;
    *err = q->obstacle;
    return SD_ERR_MEMORY;
}

static bool needs_extraction(const inquiry *q)
{
    return sd_fit_summarize(q->fit)->needs_extraction;
}

/* What comes before the rules in a command, and after. Both stay empty if none could work. */
static void frame_command(command *start, command *end, const inquiry *q)
{
    if (!can_be_reread(q->input) || sd_checkpoint_format(q->checkpoint) == SD_FORMAT_LISTING ||
        sd_fit_summarize(q->fit)->not_checked > 0)
        return;
    char *output = must(strdup(free_name_beside(q->input, "fixed")));
    if (needs_extraction(q)) {
        command_start(start, "sd-convert", q->input, cli.selection);
        command_add(start, "--weights-only");
        command_add(start, "-o");
        command_add_file(start, output);
        command_add(start, "&&");
        command_start(start, "sd-rename", output, NULL);
        command_add(end, "-i");
        command_add(end, "--force");
    } else {
        command_start(start, "sd-rename", q->input, cli.selection);
        command_add(end, "-o");
        command_add_file(end, output);
    }
    free(output);
}

static void complete_command(command *line, const command *end, const inquiry *q)
{
    /* After sd-convert there is no --select to find the target's state dict by. */
    bool finds_target = target_selection || !cli.selection || !needs_extraction(q);
    if (can_be_reread(q->target) && finds_target) {
        command_add(line, "--like");
        command_add_file(line, q->target);
        command_repeat(line, target_options);
    } else {
        command_add_rules(line, sd_readings_at(q->readings, 0));
    }
    command_join(line, end);
}

static void print_fix(const inquiry *q, const char *line)
{
    const sd_fit_summary *after = sd_fit_summarize(q->after);
    bool whole = sd_fit_count(q->after) == 0;
    if (whole)
        printf("\nThese rules make it fit:\n");
    else
        printf("\nThese rules let strict=False load %s of %s, leaving %s missing:\n",
               count_text(after->loaded_tensors), counted(after->needed_tensors, "tensor"),
               count_text(after->missing + after->mismatched));
    print_rules(sd_readings_at(q->readings, 0), line ? MOST_RULES : SIZE_MAX);
    if (line)
        printf("To %s:\n  %s\n", whole ? "fix it" : "apply them", line);
}

/* Dropping unexpected keys alone gains nothing while others stay missing. */
static bool helps(const inquiry *q)
{
    const sd_fit_summary *now = sd_fit_summarize(q->fit);
    return q->after && (sd_fit_count(q->after) == 0 || now->mismatched > 0 ||
                        sd_fit_summarize(q->after)->loaded_tensors > now->loaded_tensors);
}

static void report_fix(const inquiry *q)
{
    command line = {0};
    command end = {0};
    sd_error err;
    if (refuse_obstacle(q->readings, q->input, &err) != SD_OK) {
        warning(NULL, "%s. %s", err.message, advice_for(&err));
        return;
    }
    report_remarks(q->readings, q->input);
    bool ambiguous = sd_readings_count(q->readings) > 1;
    bool fixable = !ambiguous && helps(q);
    if (ambiguous || fixable)
        frame_command(&line, &end, q);
    if (ambiguous && prints_text())
        printf("\nThere are %s ways to rename it, and they fit equally well.\n",
               count_text(sd_readings_total(q->readings)));
    if (ambiguous)
        report_readings(q->readings, line.text, end.text);
    if (fixable && line.text)
        complete_command(&line, &end, q);
    if (fixable && cli.json) {
        json_field("fix", json_pack("{s:o, s:o, s:b}", "rules",
                                    rules_as_json(sd_readings_at(q->readings, 0)), "command",
                                    json_text(line.text), "fits", sd_fit_count(q->after) == 0));
    } else if (fixable && prints_text()) {
        print_fix(q, line.text);
    } else if (!ambiguous && q->obstacle.status != SD_OK) {
        warning(NULL, "renaming would fail: %s", q->obstacle.message);
    } else if (!ambiguous && prints_text() &&
               sd_fit_summarize(q->fit)->flat_parameters + sd_fit_summarize(q->fit)->partial == 0) {
        printf("\nNo rename that the names support would load more of it.\n");
    }
    free(line.text);
    free(end.text);
}

static void report(const inquiry *q)
{
    bool fits = sd_fit_count(q->fit) == 0;
    if (cli.json)
        fit_as_json(q->fit);
    if (prints_text()) {
        printf("%s %s%s%s %s\n", escaped(q->input), paint(stdout, fits ? GREEN : RED),
               fits ? "fits" : "does not fit", paint(stdout, PLAIN), escaped(q->target));
        print_fit(q->fit);
    }
    if (!fits)
        report_fix(q);
    if (cli.json)
        json_finish();
}

int check_into(const char *input, const char *target)
{
    inquiry q = {.input = input, .target = target};
    sd_error err;
    sd_status status = inquire(&q, &err);
    bool fits = status == SD_OK && sd_fit_count(q.fit) == 0;
    if (status == SD_OK)
        report(&q);
    sd_fit_free(q.after);
    sd_readings_free(q.readings);
    sd_fit_free(q.fit);
    sd_needs_free(q.needs);
    sd_checkpoint_free(q.checkpoint);
    return status != SD_OK ? report_error(&err) : fits ? EXIT_YES : EXIT_NO;
}
