#include "common/rewrite.h"

#include "common/json.h"
#include "common/messages.h"
#include "common/progress.h"
#include "common/terminal.h"
#include "common/text.h"
#include "os/os.h"
#include "reports/changes.h"
#include "reports/listing.h"
#include "reports/written.h"

#include <stdlib.h>
#include <string.h>

/* Stands for the name in a dry run that was given none. */
static const char ANY_OUTPUT[] = "OUT";

rewrite_settings rewriting;

const cli_option rewrite_options[] = {
    {'o', "output", "OUT", "write the result to OUT", .text = &rewriting.output},
    {'i', "in-place", NULL, "change the input, keeping its format", .flag = &rewriting.in_place},
    {'n', "dry-run", NULL, "show the change and write nothing", .flag = &rewriting.dry_run},
    {'f', "force", NULL, "replace an existing OUT; let -i make a change that cannot be undone",
     .flag = &rewriting.force},
    {0, "format", "FORMAT", "write zip, legacy, safetensors or dcp, whatever the name of OUT",
     .choices = "zip legacy safetensors dcp", .text = &rewriting.format},
    {0, "skip-unsupported", NULL, "leave out weights that the output cannot hold",
     .flag = &rewriting.skip_unsupported},
    {0, "map-location", "SPEC",
     "change devices, as in torch.load: cpu, or pairs such as cuda:1=cuda:0,mps=cpu",
     .choices = "cpu cuda", .text = &rewriting.map_location},
    {0},
};

bool rewrite_requested(void)
{
    return rewriting.output || rewriting.in_place || rewriting.dry_run;
}

size_t rewrite_count(const rewrite *job, sd_change_kind kind)
{
    size_t count = 0;
    for (size_t i = 0; i < sd_changes_count(job->edit.changes); i++)
        count += sd_changes_at(job->edit.changes, i)->kind == kind;
    return count;
}

static const char *target_of(const rewrite *job)
{
    return rewriting.in_place ? job->input : rewriting.output;
}

static sd_status check_request(const rewrite *job, sd_error *err)
{
    if (rewriting.output && rewriting.in_place)
        cli_usage_error("give either -o or -i, not both");
    if (rewriting.output && strcmp(rewriting.output, "-") == 0)
        cli_usage_error("a checkpoint cannot go to the standard output; give -o a file's name");
    if (rewriting.format && !sd_format_from_name(rewriting.format))
        cli_usage_error("there is no format '%s'", rewriting.format);
    if (!rewrite_requested())
        return refuse(
            err, SD_ERR_ARGUMENT, job->input, "say where the result should go",
            "Give -o OUT for a new file, -i to change this one, or -n to see the change.");
    return SD_OK;
}

static bool is_safetensors(sd_format format)
{
    return format == SD_FORMAT_SAFETENSORS || format == SD_FORMAT_SHARDED_SAFETENSORS;
}

static bool is_sharded(sd_format format)
{
    return format == SD_FORMAT_SHARDED_ZIP || format == SD_FORMAT_SHARDED_SAFETENSORS;
}

static bool needs_consent(void)
{
    return rewriting.in_place && !rewriting.force && !rewriting.dry_run;
}

static sd_status choose_format(rewrite *job, sd_error *err)
{
    sd_format own = sd_checkpoint_format(job->checkpoint);
    job->save.max_shard_size = rewriting.max_shard_size;
    job->save.skip_unsupported = rewriting.skip_unsupported && !needs_consent();
    job->save.format = sd_format_from_name(rewriting.format);
    if (rewriting.in_place && !job->save.format)
        job->save.format = own;
    /* Whatever its name, a sharded input is to -i as a folder is to -o. */
    const char *path = !rewriting.in_place ? rewriting.output : is_sharded(own) ? "./" : NULL;
    job->save.format = sd_checkpoint_save_format(job->checkpoint, path, &job->save);
    if (rewriting.in_place &&
        (job->save.format != own || (rewriting.max_shard_size && !is_sharded(own))))
        return refuse(err, SD_ERR_ARGUMENT, job->input, "-i keeps a file's format",
                      "Give -o OUT to write another format.");
    return rewriting.output
               ? sd_checkpoint_guard_input(job->checkpoint, rewriting.output, &job->save, err)
               : SD_OK;
}

static bool holds_one_dict(sd_format format)
{
    return is_safetensors(format) || is_sharded(format);
}

static bool writes_folder(void)
{
    const char *output = rewriting.output;
    return output && output[0] && output[strlen(output) - 1] == '/';
}

static bool folder_has(const char *name)
{
    return is_taken(formatted("%s%s", rewriting.output, name));
}

/* The loaders of a model's folder take its file for a state dict, and say nothing if it is none. */
static bool would_mislead_loaders(const rewrite *job)
{
    sd_listing *listing = NULL;
    bool is_wrapped = false;
    if (writes_folder())
        is_ok(sd_listing_new(&listing, job->checkpoint, NULL, NULL));
    for (size_t i = 0; listing && i < sd_listing_count(listing); i++) {
        const sd_entry *entry = sd_listing_at(listing, i);
        is_wrapped |=
            entry->is_state_dict && (i > 0 || sd_value_kind(entry->value) != SD_KIND_DICT);
    }
    sd_listing_free(listing);
    return is_wrapped;
}

/* A file that goes into a plain folder may be meant as a whole copy, so that only gets a warning.
 */
static bool unwraps_for_folder(const rewrite *job)
{
    if (!would_mislead_loaders(job))
        return false;
    if (is_folder(job->input) || folder_has("config.json"))
        return true;
    warning(job->input, "from_pretrained would find no weights in it, since it is no bare state "
                        "dict; sd-convert --weights-only writes one");
    return false;
}

/* It comes before the tool's edits, which then concern only what is written. */
static sd_status keep_weights(rewrite *job, sd_error *err)
{
    bool needed =
        holds_one_dict(job->save.format) && !holds_one_dict(sd_checkpoint_format(job->checkpoint));
    if (!needed && !rewriting.weights_only &&
        (job->save.format == SD_FORMAT_DCP || !unwraps_for_folder(job)))
        return SD_OK;
    job->extracted = true;
    sd_status status = sd_checkpoint_keep_weights(job->checkpoint, &job->edit, err);
    job->edit.selection = NULL;
    return status;
}

static sd_status refuse_what_cannot_be_undone(const rewrite *job, sd_error *err)
{
    bool unasked = job->loss_wanted ? rewrite_count(job, SD_CHANGE_PARTIAL) > 0
                                    : sd_changes_lose_data(job->edit.changes);
    if (!needs_consent() || !unasked)
        return SD_OK;
    return refuse(err, SD_ERR_CONFLICT, job->input,
                  "left unchanged, since this could not be undone",
                  "See the change with -n. Then give --force, or write a new file with -o OUT.");
}

static void tell_notice(void *context, const char *text)
{
    warning(((const rewrite *)context)->input, "%s", text);
}

static void add_left_out(void *context, const sd_omission *omission)
{
    left_out_add(&((rewrite *)context)->left_out, omission);
}

static void advise_on_loss(sd_error *err)
{
    sd_cause cause = sd_error_cause(err);
    if (cause != SD_CAUSE_LOSES_WEIGHTS && cause != SD_CAUSE_PART_OF_MODEL &&
        cause != SD_CAUSE_UNSUPPORTED_TENSOR)
        return;
    if (rewriting.skip_unsupported)
        advise(err,
               "With -i, --skip-unsupported also needs --force. Or write a new file with -o OUT.");
    else if (cause == SD_CAUSE_LOSES_WEIGHTS)
        advise_more(err, "To write it without them, give --skip-unsupported.");
}

static void add_written(void *context, const char *path)
{
    cli_append(&((rewrite *)context)->written, must(strdup(path)));
}

static void add_copied(void *context, const char *path)
{
    cli_append(&((rewrite *)context)->copied, must(strdup(path)));
}

static void free_names(cli_list *files)
{
    for (size_t i = 0; i < files->count; i++)
        free((char *)files->items[i]);
    free(files->items);
}

/* Model caches are built on links, and their other users must not see the change. */
static const char *link_remark(const char *path)
{
    if (is_symbolic_link(path) && !is_folder(path))
        return "it was a symbolic link and is now a file; what it pointed to is unchanged";
    return has_other_names(path) ? "its other hard links keep the old content" : NULL;
}

/* Such a name asks for something that no tool writes. */
static void warn_of_misleading_name(const rewrite *job)
{
    static const char *const endings[] = {".gz",  ".xz",  ".bz2", ".zst", ".onnx", ".gguf",
                                          ".npz", ".npy", ".h5",  ".pt2", ".jit"};
    const char *ending = rewriting.output ? strrchr(rewriting.output, '.') : NULL;
    for (size_t i = 0; ending && i < sizeof endings / sizeof *endings; i++) {
        if (strcmp(ending, endings[i]) == 0)
            warning(rewriting.output,
                    "despite the ending %s, this is a checkpoint in the %s format", ending,
                    sd_format_name(job->save.format));
    }
}

void rewrite_listen(rewrite *job)
{
    job->save.replace = rewriting.in_place || rewriting.force || !rewriting.output;
    job->save.dry_run = rewriting.dry_run;
    job->save.notice = tell_notice;
    job->save.written = add_written;
    job->save.copied = add_copied;
    job->save.left_out = add_left_out;
    job->save.context = job;
}

sd_status rewrite_save(rewrite *job, sd_error *err)
{
    const char *target = target_of(job) ? target_of(job) : ANY_OUTPUT;
    const char *remark = link_remark(target);
    rewrite_listen(job);
    release_free_memory();
    job->save.work = progress_start("Writing");
    defer_signals();
    cli.is_saving = true;
    sd_status status = rewriting.in_place
                           ? sd_checkpoint_save_in_place(job->checkpoint, &job->save, err)
                           : sd_checkpoint_save(job->checkpoint, target, &job->save, err);
    cli.is_saving = false;
    progress_clear();
    resume_signals();
    if (status != SD_OK)
        advise_on_loss(err);
    if (status == SD_OK)
        tell_of_left_out(&job->left_out, job->input, rewriting.weights_only || !job->extracted);
    if (status == SD_OK)
        warn_of_misleading_name(job);
    if (status == SD_OK && remark && !rewriting.dry_run)
        note(target, "%s", remark);
    return status;
}

static void report(const rewrite *job, bool saved)
{
    const char *target = target_of(job);
    const char *format = sd_format_name(job->save.format);
    bool written = saved && !rewriting.dry_run;
    if (cli.json) {
        json_field("input", json_text(job->input));
        json_field("output", json_text(target));
        json_field("format", json_text(format));
        json_field("written", json_boolean(written));
        json_names("files", &job->written);
        json_names("copied", &job->copied);
        changes_as_json(job->edit.changes);
        json_omissions("left_out", &job->left_out.all);
    }
    if (!prints_text())
        return;
    print_changes(job->edit.changes, rewriting.dry_run);
    if (job->written.count > 0)
        print_written(&job->written, job->save.format, target);
    else if (rewriting.dry_run)
        printf("Dry run: nothing was written\n");
    else if (!written)
        printf("Nothing to change in %s\n", escaped(target));
    print_copied(&job->copied, target);
}

static sd_status prepare(rewrite *job, const rewrite_steps *steps, sd_error *err)
{
    sd_status status = check_request(job, err);
    if (status == SD_OK)
        status = steps->open ? steps->open(job, err) : cli_open(&job->checkpoint, job->input, err);
    if (status == SD_OK && sd_checkpoint_format(job->checkpoint) == SD_FORMAT_LISTING)
        status =
            refuse(err, SD_ERR_UNSUPPORTED, job->input, "is a listing, which has no tensor data",
                   "Use the checkpoint that it was made from.");
    if (status == SD_OK && rewriting.in_place)
        status = sd_checkpoint_can_save_in_place(job->checkpoint, err);
    if (status == SD_OK)
        status = choose_format(job, err);
    if (status == SD_OK)
        status = sd_changes_new(&job->edit.changes, err);
    if (status == SD_OK && steps->trim)
        status = steps->trim(job, err);
    if (status == SD_OK)
        status = keep_weights(job, err);
    if (status == SD_OK && steps->edit)
        status = steps->edit(job, err);
    const char *devices = rewriting.map_location   ? rewriting.map_location
                          : rewriting.weights_only ? "cpu"
                                                   : NULL;
    if (status == SD_OK && devices)
        status = sd_checkpoint_map_location(job->checkpoint, devices, &job->edit, err);
    if (status == SD_OK && needs_consent())
        status = sd_checkpoint_guard_index(job->checkpoint, job->edit.changes, err);
    if (status != SD_OK)
        return status;
    warn_of_changes(job->edit.changes, job->input);
    tell_of_plain_tensors(job->edit.changes, job->input);
    return refuse_what_cannot_be_undone(job, err);
}

/* --weights-only promises a file that opens by default, so there this is a warning. */
static void tell_of_refusal(const rewrite *job, const sd_listing *result)
{
    const char *refused = job->save.format == SD_FORMAT_LEGACY ? "the legacy format"
                          : has_nested_tensors(result)         ? "nested tensors"
                                                               : NULL;
    if (refused && rewriting.weights_only)
        warning(job->input, "PyTorch 2.16 and later open %s only with weights_only=False", refused);
    else if (job->save.format == SD_FORMAT_LEGACY)
        note(job->input, "PyTorch 2.16 and later open the legacy format only with "
                         "weights_only=False; sd-convert with -o OUT writes the zip format");
}

/* Such a set has weights alone, and the next step is not obvious. */
static void tell_of_missing_config(const rewrite *job)
{
    sd_format own = sd_checkpoint_format(job->checkpoint);
    bool is_merged = own == SD_FORMAT_DCP || own == SD_FORMAT_RANKS || own == SD_FORMAT_DEEPSPEED;
    if (is_merged && job->written.count > 0 && job->save.format != SD_FORMAT_DCP &&
        writes_folder() && !folder_has("config.json") && !folder_has("adapter_config.json") &&
        !folder_has("params.json"))
        note(rewriting.output, "for from_pretrained, copy the model's config.json into it");
}

/* The remarks are a courtesy, so a file that is past a listing's limits goes without them. */
static void remark(const rewrite *job, const rewrite_steps *steps)
{
    sd_listing *result;
    is_ok(sd_listing_new_totals(&result, job->checkpoint, job->edit.selection, NULL));
    if (steps->remark)
        steps->remark(job, result);
    tell_of_refusal(job, result);
    tell_of_missing_config(job);
    const char *device = other_device(result, true);
    if (device && !rewriting.map_location && !is_safetensors(job->save.format))
        note(job->input,
             "it has tensors on %s; for a machine without that device, add --map-location cpu",
             escaped(device));
    sd_listing_free(result);
}

sd_status rewrite_start(rewrite *job, const char *input, const rewrite_steps *steps, sd_error *err)
{
    *job = (rewrite){
        .input = input, .edit = SD_OPTIONS(sd_edit_options), .save = SD_OPTIONS(sd_save_options)};
    job->edit.selection = cli.selection;
    return prepare(job, steps, err);
}

void rewrite_report(const rewrite *job, const rewrite_steps *steps, bool saved)
{
    report(job, saved);
    remark(job, steps);
}

void rewrite_free(rewrite *job)
{
    free_names(&job->written);
    free_names(&job->copied);
    left_out_free(&job->left_out);
    sd_changes_free(job->edit.changes);
    sd_checkpoint_free(job->checkpoint);
}

int rewrite_run(const rewrite_steps *steps)
{
    rewrite job;
    sd_error err;
    sd_status status = rewrite_start(&job, cli.inputs[0], steps, &err);
    bool alters = status == SD_OK &&
                  (job.altered || sd_changes_alter(job.edit.changes) || rewriting.max_shard_size);
    /* Even without a name, a dry run can tell what the output would lack. */
    bool tries_format =
        !target_of(&job) && (rewriting.format || job.extracted) && !is_folder(ANY_OUTPUT);
    bool saves =
        status == SD_OK && (rewriting.output || tries_format || (rewriting.in_place && alters));
    if (saves)
        status = rewrite_save(&job, &err);
    if (status == SD_OK)
        rewrite_report(&job, steps, saves);
    if (status == SD_OK && cli.json)
        json_finish();
    rewrite_free(&job);
    return status == SD_OK ? job.exit_status : report_error(&err);
}
