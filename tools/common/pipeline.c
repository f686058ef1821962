#include "common/pipeline.h"

#include "common/json.h"
#include "common/messages.h"
#include "common/text.h"
#include "os/os.h"
#include "reports/written.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct component {
    char *input;
    char *output;
    rewrite job;
} component;

typedef struct pipeline {
    const char *output;
    component *components;
    size_t count;
    rewrite rest; /* has no checkpoint */
} pipeline;

static char *path_within(const char *folder, const char *name, const char *end)
{
    return must(strdup(
        formatted("%s%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name, end)));
}

static void add_component(void *context, const char *name)
{
    pipeline *p = context;
    p->components = must(realloc(p->components, (p->count + 1) * sizeof *p->components));
    p->components[p->count++] = (component){path_within(p->rest.input, name, ""),
                                            .output = path_within(p->output, name, "/")};
}

/* A folder that is yet to be made stands for the subfolders that it will have. */
static void aim_at(const pipeline *p, const component *c)
{
    rewriting.output = is_folder(p->output) ? c->output : p->output;
}

/* Every refusal comes before the first write. */
static sd_status try_all(pipeline *p, const rewrite_steps *steps, sd_error *err)
{
    sd_save_options trial = {sizeof trial, .replace = rewriting.force, .dry_run = true};
    sd_status status = sd_pipeline_copy_rest(p->rest.input, p->output, &trial, err);
    for (size_t i = 0; i < p->count && status == SD_OK; i++) {
        component *c = &p->components[i];
        aim_at(p, c);
        status = rewrite_start(&c->job, c->input, steps, err);
        trial = c->job.save;
        trial.replace = rewriting.force;
        trial.dry_run = true;
        if (status == SD_OK)
            status = sd_checkpoint_save(c->job.checkpoint, rewriting.output, &trial, err);
    }
    return status;
}

static sd_status save_all(pipeline *p, sd_error *err)
{
    if (!rewriting.dry_run && !is_folder(p->output) && !make_folder(p->output))
        return refuse(err, SD_ERR_IO, p->output, formatted("cannot create: %s", strerror(errno)),
                      "Choose another folder.");
    sd_status status = SD_OK;
    for (size_t i = 0; i < p->count && status == SD_OK; i++) {
        aim_at(p, &p->components[i]);
        status = rewrite_save(&p->components[i].job, err);
    }
    rewrite_listen(&p->rest);
    if (status == SD_OK)
        status = sd_pipeline_copy_rest(p->rest.input, p->output, &p->rest.save, err);
    if (status == SD_OK)
        tell_of_left_out(&p->rest.left_out, p->rest.input, true);
    return status;
}

static void totals_as_json(const pipeline *p)
{
    json_field("input", json_text(p->rest.input));
    json_field("output", json_text(p->output));
    json_field("written", json_boolean(!rewriting.dry_run));
    json_list("files");
    for (size_t i = 0; i < p->count; i++) {
        for (size_t f = 0; f < p->components[i].job.written.count; f++)
            json_item(json_text(p->components[i].job.written.items[f]));
    }
    json_names("copied", &p->rest.copied);
    json_omissions("left_out", &p->rest.left_out.all);
    for (size_t i = 0; i < p->count; i++) {
        json_t *items = omissions_as_json(&p->components[i].job.left_out.all);
        for (size_t o = 0; o < json_array_size(items); o++)
            json_item(json_incref(json_array_get(items, o)));
        json_decref(items);
    }
    json_list("components");
}

static void report(const pipeline *p, const rewrite_steps *steps)
{
    if (cli.json)
        totals_as_json(p);
    for (size_t i = 0; i < p->count; i++) {
        rewriting.output = p->components[i].output;
        if (cli.json)
            json_open_item();
        rewrite_report(&p->components[i].job, steps, true);
        if (cli.json)
            json_close_item();
    }
    if (cli.json)
        json_finish();
    else if (prints_text())
        print_copied(&p->rest.copied, p->output);
}

int pipeline_run(const rewrite_steps *steps)
{
    pipeline p = {rewriting.output, .rest = {cli.inputs[0], .save = SD_OPTIONS(sd_save_options)}};
    sd_error err;
    bool may_be_pipeline = p.output && p.output[0] && p.output[strlen(p.output) - 1] == '/' &&
                           !cli.open.member && is_folder(p.rest.input);
    sd_status status =
        may_be_pipeline ? sd_pipeline_list(p.rest.input, add_component, &p, &err) : SD_OK;
    if (status == SD_OK && p.count == 0)
        return rewrite_run(steps);
    if (status == SD_OK)
        status = try_all(&p, steps, &err);
    if (status == SD_OK)
        status = save_all(&p, &err);
    if (status == SD_OK)
        report(&p, steps);
    for (size_t i = 0; i < p.count; i++) {
        rewrite_free(&p.components[i].job);
        free(p.components[i].input);
        free(p.components[i].output);
    }
    free(p.components);
    rewrite_free(&p.rest);
    return status == SD_OK ? EXIT_YES : report_error(&err);
}
