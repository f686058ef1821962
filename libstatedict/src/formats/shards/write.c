/* Writes each shard as a checkpoint of its own, and lets all take effect together. */
#include "formats/safetensors/safetensors.h"
#include "formats/save/target.h"
#include "formats/shards/old_set.h"
#include "formats/shards/plan.h"
#include "formats/shards/shards.h"
#include "formats/shared/json.h"
#include "formats/shared/omit.h"
#include "io/lock_file.h"
#include "io/output_set.h"
#include "view/containers.h"
#include "view/import.h"
#include "view/view.h"

typedef struct writer {
    sd_saving *saving;
    sd_shard_plan plan;
    sd_output_set set;
    sd_inputs inputs;
    bool in_place; /* the index replaces the checkpoint's own */
} writer;

/* An index has no place for them. In place they would be gone for good, so that is refused. */
static sd_status review_attributes(const writer *w, sd_error *err)
{
    const sd_checkpoint *checkpoint = w->saving->checkpoint;
    const sd_node *root = checkpoint->root;
    for (size_t i = sd_true_entries(root)->count / 2; i < sd_value_count(root); i++) {
        char name[300];
        sd_value_describe(sd_value_key(root, i), name, sizeof name);
        if (w->in_place) {
            sd_error_fill(err, SD_ERR_UNSUPPORTED,
                          "%s: left unchanged, since the attribute %s of a shard would be lost",
                          checkpoint->name, name);
            sd_advise(err, "Write the shards into another folder.");
            return SD_ERR_UNSUPPORTED;
        }
        sd_saving_omit_entry(w->saving, sd_value_key(root, i),
                             "it is an attribute of the dict, not a key", false);
    }
    return SD_OK;
}

/* Checks the whole once, so that no shard is written in vain and no notice comes twice. */
static sd_status review(const writer *w, sd_error *err)
{
    bool safetensors = sd_format_is_safetensors(w->saving->options.format);
    sd_status status = sd_saving_require_dict(w->saving, err);
    if (status == SD_OK && (w->in_place || !safetensors))
        status = review_attributes(w, err);
    if (status != SD_OK || !safetensors)
        return status;
    sd_saving trial = *w->saving;
    trial.options.dry_run = true;
    return sd_safetensors_write(&trial, err);
}

static sd_status copy_notes(sd_checkpoint *part, const sd_checkpoint *whole,
                            const sd_planned_shard *shard, sd_error *err)
{
    if (shard->old && shard->old->notes)
        return sd_import(&part->notes, part, shard->old->notes, err);
    json_t *notes = sd_joined_notes(whole);
    part->notes = notes ? sd_notes_from_json(&part->graph, notes) : NULL;
    json_decref(notes);
    return part->notes ? SD_OK : sd_fail_memory(err);
}

/* Loaders take one shard at a time, so each gets the whole _metadata. */
static sd_status fill_part(sd_checkpoint *part, const sd_checkpoint *whole,
                           const sd_planned_shard *shard, sd_error *err)
{
    sd_node entries = {.kind = SD_NODE_DICT,
                       .items = shard->entries.items,
                       .count = (uint32_t)shard->entries.count};
    part->protocol = whole->protocol;
    part->graph.unwritable = whole->graph.unwritable;
    sd_status status = sd_import(&part->root, part, &entries, err);
    if (status != SD_OK)
        return status;
    if (shard->format == SD_FORMAT_SAFETENSORS)
        return copy_notes(part, whole, shard, err);
    if (!sd_attach_to_shard(part, whole, shard))
        return sd_fail_memory(err);
    if (whole->root->kind == SD_NODE_DICT)
        return SD_OK;
    sd_node *metadata = NULL;
    if (sd_metadata_of(whole->root))
        status = sd_import(&metadata, part, sd_metadata_of(whole->root), err);
    if (status != SD_OK)
        return status;
    part->root = sd_make_state_dict(part, part->root, metadata);
    return part->root ? SD_OK : sd_fail_memory(err);
}

static sd_status write_shard(writer *w, size_t index, sd_error *err)
{
    sd_saving *whole = w->saving;
    const sd_planned_shard *shard = &w->plan.shards.items[index];
    sd_set_member *member = &w->set.members[index];
    sd_checkpoint *part;
    sd_status status =
        sd_checkpoint_create(&part, whole->checkpoint->name, &whole->checkpoint->options, err);
    if (status == SD_OK)
        status = fill_part(part, whole->checkpoint, shard, err);
    sd_saving saving = {.checkpoint = part,
                        .path = member->output.path,
                        .options = whole->options,
                        .work = sd_work_start(&whole->work.options),
                        .output.fd = -1};
    saving.options.notice = NULL;
    saving.options.left_out = NULL;
    saving.work.total = w->plan.total_size;
    saving.work.done = whole->work.done;
    if (status == SD_OK)
        status = sd_saving_write(&saving, sd_find_format(shard->format), err);
    whole->work.done = saving.work.done;
    sd_checkpoint_free(part);
    if (saving.output.path)
        member->output = saving.output;
    /* A file without a name vanishes even after SIGKILL, but it has to stay open. */
    if (status == SD_OK && sd_os_descriptors_used(member->output.fd, 75))
        status = sd_output_park(&member->output, err);
    return status;
}

/* The tensors may have changed, and with them any count of parameters. */
static json_t *make_index_notes(const writer *w)
{
    const sd_checkpoint *checkpoint = w->saving->checkpoint;
    bool had_index = sd_format_is_sharded(checkpoint->format);
    json_t *notes = json_object();
    bool ok = sd_notes_to_json(notes, had_index ? checkpoint->notes : NULL, false);
    if (ok && !sd_format_is_safetensors(w->saving->options.format)) {
        json_t *of_shards = sd_joined_notes(checkpoint);
        json_object_del(of_shards, "format");
        ok = json_object_update_missing(notes, of_shards) == 0;
        json_decref(of_shards);
    }
    if (w->plan.entries->count / 2 != checkpoint->indexed_keys)
        json_object_del(notes, "total_parameters");
    if (ok &&
        json_object_set_new(notes, "total_size", json_integer((json_int_t)w->plan.total_size)) == 0)
        return notes;
    json_decref(notes);
    return NULL;
}

static void make_index(sd_buffer *text, const writer *w, bool interim)
{
    const sd_shard_plan *plan = &w->plan;
    json_t *index = json_object();
    bool ok = json_object_set_new(index, "metadata", make_index_notes(w)) == 0 &&
              json_object_set_new(index, "weight_map", json_object()) == 0 &&
              sd_notes_to_json(index, w->saving->checkpoint->index_extras, false);
    json_t *map = json_object_get(index, "weight_map");
    for (size_t i = 0; i < plan->entries->count / 2 && ok; i++) {
        if (plan->shard_of[i] == SD_ABSENT)
            continue;
        const sd_planned_shard *shard = &plan->shards.items[plan->shard_of[i]];
        ok = json_object_set_new(map, plan->entries->items[2 * i]->text.data,
                                 json_string(interim ? shard->interim_name : shard->name)) == 0;
    }
    sd_json_write(text, ok ? index : NULL, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    sd_buffer_add(text, "\n", 1);
    json_decref(index);
}

static sd_status write_index(writer *w, bool interim, sd_error *err)
{
    const char *path = w->saving->path;
    sd_output *output = interim ? &w->set.interim_index : &w->set.index;
    sd_buffer text = {0};
    make_index(&text, w, interim);
    sd_status status = text.failed ? sd_fail_memory(err)
                                   : sd_output_open(output, path, w->saving->options.replace, err);
    int code = status == SD_OK ? sd_os_write_at(output->fd, 0, text.data, text.size) : 0;
    sd_buffer_free(&text);
    return code ? sd_fail_system(err, path, "write", code) : status;
}

static sd_status prepare_members(writer *w, sd_error *err)
{
    const sd_saving *saving = w->saving;
    w->set.members = calloc(w->plan.shards.count + 1, sizeof *w->set.members);
    sd_status status = w->set.members ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < w->plan.shards.count && status == SD_OK; i++) {
        const sd_planned_shard *shard = &w->plan.shards.items[i];
        const char *path = sd_shard_path(&w->plan, shard->name);
        const char *interim = sd_shard_path(&w->plan, shard->interim_name);
        w->set.members[w->set.count++] = (sd_set_member){{.path = path, .fd = -1}, interim};
        if (!path || !interim)
            status = sd_fail_memory(err);
        else if (!sd_json_can_hold(sd_text_of(shard->name)))
            status = sd_fail(err, SD_ERR_ARGUMENT, "%s: a shard's name must be UTF-8", path);
        else if (!saving->lacks_folder)
            status = sd_output_check(path, saving->options.replace, err);
        const sd_input *input =
            status == SD_OK && !w->in_place ? sd_inputs_at(&w->inputs, path) : NULL;
        if (input && input->role != SD_INPUT_BORROWED)
            status = sd_fail_part_of_input(path, err);
    }
    return status;
}

static sd_status check_inputs(void *context, sd_error *err)
{
    writer *w = context;
    sd_status status = w->in_place ? sd_inputs_check_own(&w->inputs, err) : SD_OK;
    for (size_t i = 0; i < w->set.count && status == SD_OK; i++)
        status = sd_inputs_guard_output(&w->inputs, &w->set.members[i].output, err);
    return status == SD_OK ? sd_inputs_guard_output(&w->inputs, &w->set.index, err) : status;
}

/* Removes what only the old index named, and lets the checkpoint know the new files as its own. */
static void tidy(writer *w, sd_shard_names *old)
{
    for (size_t i = 0; i < w->set.count && !w->set.stayed_interim; i++) {
        sd_map_remove(&old->set, sd_text_of(w->plan.shards.items[i].name));
        sd_inputs_note_written(&w->inputs, &w->set.members[i].output);
    }
    sd_inputs_note_written(&w->inputs,
                           w->set.stayed_interim ? &w->set.interim_index : &w->set.index);
    sd_remove_old_shards(old, w->saving->path, &w->inputs, w->in_place);
}

static void tell_of_files(const writer *w)
{
    if (w->set.stayed_interim)
        sd_saving_notice(w->saving,
                         "the shards could not be linked to their usual names, so the index names "
                         "them like %s; it loads all the same",
                         w->plan.shards.items[0].interim_name);
    for (size_t i = 0; i < w->set.count; i++) {
        const sd_set_member *member = &w->set.members[i];
        sd_saving_written(w->saving, w->set.stayed_interim ? member->interim : member->output.path);
    }
    sd_saving_written(w->saving, w->saving->path);
}

static sd_status replace_set(writer *w, sd_error *err)
{
    sd_saving *saving = w->saving;
    /* Another writer may have come and gone while the shards were written. */
    for (size_t i = 0; i < w->set.count; i++) {
        sd_output *output = &w->set.members[i].output;
        output->replaces = saving->options.replace && !sd_os_lstat(output->path).error;
    }
    sd_shard_names old = {0};
    sd_status status = write_index(w, false, err);
    if (status == SD_OK && sd_output_set_needs_interim(&w->set))
        status = write_index(w, true, err);
    if (status == SD_OK && w->set.index.replaces &&
        !sd_read_shard_names(&old, saving->path, saving->checkpoint))
        status = sd_fail_memory(err);
    /* A last chance to cancel, before the files take their names. */
    if (status == SD_OK)
        status = sd_work_advance(&saving->work, 0, err);
    if (status == SD_OK)
        status = sd_output_set_commit(&w->set, err);
    if (status == SD_OK)
        tidy(w, &old);
    sd_shard_names_free(&old);
    return status;
}

static sd_status commit(writer *w, sd_error *err)
{
    sd_lock_file lock;
    sd_status status = sd_lock_file_take(&lock, w->saving->path, err);
    if (status != SD_OK)
        return status;
    status = replace_set(w, err);
    sd_lock_file_release(&lock);
    if (status == SD_OK)
        tell_of_files(w);
    return status;
}

sd_status sd_shards_write(sd_saving *saving, sd_error *err)
{
    writer w = {.saving = saving,
                .set = {.index = {.path = saving->path, .fd = -1},
                        .interim_index.fd = -1,
                        .check = check_inputs,
                        .context = &w}};
    sd_status status = sd_inputs_find(&w.inputs, saving->checkpoint, err);
    const sd_input *replaced = status == SD_OK ? sd_inputs_at(&w.inputs, saving->path) : NULL;
    w.in_place = replaced && replaced->role == SD_INPUT_MAIN;
    if (status == SD_OK)
        status = check_inputs(&w, err);
    if (status == SD_OK)
        status = review(&w, err);
    if (status == SD_OK)
        status = sd_plan_shards(&w.plan, saving, err);
    if (status == SD_OK)
        status = sd_review_attachments(saving, &w.plan, w.in_place, err);
    if (status == SD_OK)
        status = prepare_members(&w, err);
    saving->work.total = w.plan.total_size;
    for (size_t i = 0; i < w.set.count && status == SD_OK; i++)
        status = write_shard(&w, i, err);
    if (status == SD_OK && !saving->options.dry_run)
        status = commit(&w, err);
    for (size_t i = 0; i < w.set.count; i++)
        sd_output_close(&w.set.members[i].output);
    sd_output_close(&w.set.index);
    sd_output_close(&w.set.interim_index);
    free(w.set.members);
    sd_inputs_free(&w.inputs);
    sd_shard_plan_free(&w.plan);
    return status;
}
