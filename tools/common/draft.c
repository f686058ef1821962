#include "common/draft.h"

#include "common/fitting.h"
#include "common/messages.h"
#include "common/rewrite.h"
#include "common/text.h"
#include "os/os.h"
#include "reports/fit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct draft {
    const char *input;
    const char *target;
    const char *path;
    sd_checkpoint *checkpoint;
    sd_needs *needs;
    sd_readings *readings;
    sd_changes *changes;
    sd_fit *fit; /* after the recipe */
} draft;

static sd_status find_recipe(draft *d, sd_error *err)
{
    sd_status status = cli_open(&d->checkpoint, d->input, err);
    if (status == SD_OK)
        status = open_needs(&d->needs, d->target, err);
    reading_options.draft = true;
    if (status == SD_OK)
        status = sd_readings_find(&d->readings, d->checkpoint, cli.selection, d->needs,
                                  &reading_options, err);
    return status == SD_OK ? refuse_obstacle(d->readings, d->input, err) : status;
}

/* Trying the recipe changes only what is in memory. */
static sd_status try_recipe(draft *d, sd_error *err)
{
    sd_recipe *recipe = NULL;
    sd_status status = sd_changes_new(&d->changes, err);
    sd_edit_options options = {sizeof options, .selection = cli.selection, .changes = d->changes};
    if (status == SD_OK)
        status = sd_recipe_parse(&recipe, sd_readings_draft(d->readings), err);
    if (status == SD_OK)
        status = sd_checkpoint_apply_recipe(d->checkpoint, recipe, NULL, &options, err);
    if (status == SD_OK)
        status = sd_fit_new(&d->fit, d->checkpoint, cli.selection, d->needs, err);
    sd_recipe_free(recipe);
    return status;
}

/* A name that is taken could be a checkpoint's, so --force replaces only another recipe. */
static sd_status save_recipe(const draft *d, sd_error *err)
{
    bool replaces = is_taken(d->path);
    sd_recipe *old = NULL;
    if (replaces && !rewriting.force)
        return refuse(err, SD_ERR_EXISTS, d->path, "it exists already",
                      "Give --force to replace it, or choose another name.");
    if (replaces && !is_ok(sd_recipe_open(&old, d->path, NULL)))
        return refuse(err, SD_ERR_EXISTS, d->path, "it exists, and is no recipe",
                      "Choose another name, or remove it first.");
    sd_recipe_free(old);
    if (rewriting.dry_run || write_text_file(d->path, sd_readings_draft(d->readings), replaces))
        return SD_OK;
    return refuse(err, SD_ERR_IO, d->path, formatted("cannot write: %s", strerror(errno)),
                  "Check its folder, and the space on that disk.");
}

static void report(const draft *d)
{
    size_t guesses = 0;
    for (size_t i = 0; i < sd_changes_count(d->changes); i++)
        guesses += sd_changes_at(d->changes, i)->kind == SD_CHANGE_GUESSED;
    if (guesses > 0)
        warning(d->path, "check its %s with a \"guess\": a wrong one still loads",
                counted(guesses, "step"));
    if (cli.json) {
        json_field("input", json_text(d->input));
        json_field("draft", json_text(d->path));
        json_field("written", json_boolean(!rewriting.dry_run));
        json_field("guesses", json_count(guesses));
        fit_as_json(d->fit);
        json_finish();
    }
    if (!prints_text())
        return;
    command line = {0};
    command_start(&line, "sd-convert", d->input, cli.selection);
    command_add(&line, "--recipe");
    command_add_file(&line, d->path);
    command_add(&line, "-o");
    command_add_file(&line, free_name_beside(d->input, "fixed"));
    printf("With the recipe it %s %s\n", sd_fit_count(d->fit) ? "does not yet fit" : "fits",
           escaped(d->target));
    if (sd_fit_count(d->fit) > 0)
        print_fit(d->fit);
    if (rewriting.dry_run)
        printf("Dry run: nothing was written\n");
    else
        printf("Wrote %s. To apply it:\n  %s\n", escaped(d->path), line.text);
    free(line.text);
}

int write_draft(const char *input, const char *target, const char *path)
{
    draft d = {input, target, .path = path};
    sd_error err;
    sd_status status = find_recipe(&d, &err);
    bool finds_nothing = status == SD_OK && !sd_readings_draft(d.readings);
    if (finds_nothing)
        status = refuse_unlike(&err, input);
    if (status == SD_OK)
        status = try_recipe(&d, &err);
    if (status == SD_OK)
        status = save_recipe(&d, &err);
    if (status == SD_OK)
        report(&d);
    else
        report_error(&err);
    int result = status != SD_OK       ? (finds_nothing ? EXIT_NO : EXIT_TROUBLE)
                 : sd_fit_count(d.fit) ? EXIT_NO
                                       : EXIT_YES;
    sd_fit_free(d.fit);
    sd_changes_free(d.changes);
    sd_readings_free(d.readings);
    sd_needs_free(d.needs);
    sd_checkpoint_free(d.checkpoint);
    return result;
}
