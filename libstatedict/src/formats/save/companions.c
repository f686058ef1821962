#include "formats/save/companions.h"

#include "formats/ranks/names.h"
#include "formats/save/model_folder.h"
#include "formats/save/target.h"
#include "formats/shards/shards.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

/* Configurations, vocabularies, chat templates and a model's own code. */
static const char *const needed[] = {"*.json", "*.yaml",  "*.yml",      "*.txt",      "*.jinja",
                                     "*.py",   "*.model", "*.model.v*", "*.tiktoken", "*.spm",
                                     "*.bpe",  "*.codes", "*.vocab",    "*.tokenizer"};

static const char *const training_state[] = {
    "trainer_state.json", "training_args.*",  "*_results.json", "*_results.txt", "log.*", "*_log.*",
    "zero_to_fp32.py",    "fsdp_config.json", "latest*"};

static bool matches(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(patterns[i], name, FNM_PERIOD) == 0)
            return true;
    }
    return false;
}

static bool is_training_state(const char *name)
{
    return matches(name, training_state, SD_COUNT_OF(training_state));
}

static bool is_needed(const char *path)
{
    const char *name = sd_base_name(path);
    return matches(name, needed, SD_COUNT_OF(needed)) && !is_training_state(name) &&
           !sd_names_index(name) && sd_os_stat(path).kind == SD_FILE_REGULAR;
}

bool sd_is_companion(const sd_checkpoint *checkpoint, const char *path)
{
    char *own = sd_came_from_folder(checkpoint)
                    ? sd_path_beside(checkpoint->source->name, sd_base_name(path))
                    : NULL;
    bool found = own && is_needed(own) && sd_same_file(sd_os_stat(own), sd_os_stat(path));
    free(own);
    return found;
}

bool sd_is_copied(const sd_checkpoint *checkpoint, const char *name)
{
    const char *file = sd_base_name(name);
    char path[PATH_MAX];
    if (file == name || !sd_came_from_folder(checkpoint))
        return false;
    snprintf(path, sizeof path, "%s/%.*s", checkpoint->name, (int)(file - name - 1), name);
    char *folder = sd_find_configuration(checkpoint);
    char *above = sd_folder_of(path);
    json_t *components = folder && above && sd_same_file(sd_os_stat(folder), sd_os_stat(above))
                             ? sd_list_components(folder)
                             : NULL;
    bool found = json_object_get(components, sd_base_name(path)) != NULL;
    json_decref(components);
    free(above);
    free(folder);
    return found;
}

/* What the copy of a file will hold. */
static sd_status open_original(sd_source **out, const sd_saving *saving, const char *path,
                               sd_error *err)
{
    sd_status status = sd_update_companion(out, saving->checkpoint, path, err);
    return status != SD_OK || *out ? status : sd_source_open_one_of_many(out, path, false, err);
}

static bool have_same_content(const sd_saving *saving, const char *path, const char *other_path)
{
    sd_source *a = NULL;
    sd_source *b = NULL;
    bool same = sd_source_open_one_of_many(&a, path, false, NULL) == SD_OK &&
                open_original(&b, saving, other_path, NULL) == SD_OK && a->size == b->size;
    char blocks[2][16 << 10];
    for (uint64_t done = 0; same && done < a->size; done += sizeof blocks[0]) {
        size_t size = sd_min(a->size - done, sizeof blocks[0]);
        same = sd_source_read(a, done, blocks[0], size, NULL) == SD_OK &&
               sd_source_read(b, done, blocks[1], size, NULL) == SD_OK &&
               memcmp(blocks[0], blocks[1], size) == 0;
    }
    sd_source_release(a);
    sd_source_release(b);
    return same;
}

static sd_status fill(sd_output *output, const sd_saving *saving, const char *from, sd_error *err)
{
    sd_source *source;
    sd_status status = open_original(&source, saving, from, err);
    if (status != SD_OK)
        return status;
    sd_work work =
        sd_work_start(&(sd_work_options){.struct_size = sizeof work.options, .threads = 1});
    sd_sink sink = sd_sink_start(output->fd, output->path, &work, err);
    sd_bytes *bytes = sd_bytes_range(source, 0, source->size);
    if (bytes)
        sd_sink_add_bytes(&sink, bytes, 1, NULL);
    else
        sd_sink_fail(&sink, sd_fail_memory(err));
    status = sd_sink_finish(&sink);
    sd_bytes_release(bytes);
    sd_source_release(source);
    return status;
}

static sd_status copy(sd_companion *companion, const sd_saving *saving, const sd_inputs *inputs,
                      sd_error *err)
{
    bool differs = !sd_os_lstat(companion->to).error;
    if (differs && sd_inputs_at(inputs, companion->to))
        return sd_fail_with(err, SD_CAUSE_OUTPUT_IS_INPUT, "%s: the output is the input itself",
                            companion->to);
    if (differs && !saving->options.replace)
        return sd_fail_with(err, SD_CAUSE_FILE_EXISTS, "%s: exists already, and differs from %s",
                            companion->to, companion->from);
    if (differs)
        sd_saving_notice(saving, "%s differs from the input's, which replaces it", companion->to);
    if (saving->options.dry_run)
        return SD_OK;
    sd_status status =
        sd_output_open(&companion->output, companion->to, saving->options.replace, err);
    if (status == SD_OK)
        status = fill(&companion->output, saving, companion->from, err);
    if (status == SD_OK && sd_os_descriptors_used(companion->output.fd, 50))
        status = sd_output_park(&companion->output, err);
    return status;
}

/* The save's check of losses has reported what the reader named. */
static bool is_reported(const sd_checkpoint *checkpoint, const char *name)
{
    for (size_t i = 0; i < checkpoint->unread.count; i++) {
        const char *file = checkpoint->unread.items[i].omission.file;
        if (file && (strcmp(sd_base_name(file), name) == 0 ||
                     sd_text_is((sd_text){file, strcspn(file, "/")}, name)))
            return true;
    }
    return false;
}

typedef struct copier {
    sd_companions *companions;
    const sd_saving *saving;
    const sd_inputs *inputs;
    const json_t *components;
    const json_t *skipped;
    sd_error *err;
} copier;

static void tell_left_out(const sd_saving *saving, const char *path)
{
    const char *raw = sd_base_name(path);
    char name[4 * SD_NAME_SIZE];
    sd_text_escape(name, sizeof name, raw, strlen(raw));
    if (!saving->options.left_out || sd_is_shard_name(raw) ||
        is_reported(saving->checkpoint, name) || sd_parse_rank_name(&(sd_rank_name){0}, raw) ||
        strcmp(raw, "latest") == 0)
        return;
    bool is_folder = sd_os_stat(path).kind == SD_FILE_FOLDER;
    const sd_source *own = saving->checkpoint->source;
    char *own_folder = is_folder && own ? sd_folder_of(own->name) : NULL;
    sd_omission omission = {.file = name,
                            .reason = is_folder                ? "a folder beside the weights"
                                      : is_training_state(raw) ? "training state"
                                                               : "a file beside the weights"};
    if (!own_folder || !sd_same_file(sd_os_stat(own_folder), sd_os_stat(path)))
        saving->options.left_out(saving->options.context, &omission);
    free(own_folder);
}

static sd_status copy_folder(const copier *c, const char *from, const char *to, bool is_component);

/* A component is copied whole, with any weights of its own. */
// NOLINTNEXTLINE(misc-no-recursion)
static sd_status copy_component(const copier *c, sd_companion *own)
{
    if (!c->saving->options.dry_run && sd_os_stat(own->to).error) {
        char *made = strdup(own->to);
        if (!made || !SD_PUSH(&c->companions->folders, made)) {
            free(made);
            return sd_fail_memory(c->err);
        }
        int code = sd_os_make_folder(made);
        if (code)
            return sd_fail_system(c->err, made, "create", code);
    }
    return copy_folder(c, own->from, own->to, true);
}

// NOLINTNEXTLINE(misc-no-recursion)
static sd_status consider(const copier *c, sd_companion *own, bool in_component)
{
    const char *name = sd_base_name(own->from);
    sd_file_info from = sd_os_stat(own->from);
    if (sd_inputs_at(c->inputs, own->from) || sd_same_file(from, sd_os_stat(own->to)) ||
        (!in_component && json_object_get(c->skipped, name)))
        return SD_OK;
    if (!in_component && from.kind == SD_FILE_FOLDER && json_object_get(c->components, name))
        return copy_component(c, own);
    if (in_component ? from.kind != SD_FILE_REGULAR : !is_needed(own->from)) {
        tell_left_out(c->saving, own->from);
        return SD_OK;
    }
    if (have_same_content(c->saving, own->to, own->from))
        return SD_OK;
    if (sd_is_checkpoint_name(sd_text_of(name)) && c->saving->checkpoint->edited)
        sd_saving_notice(c->saving, "%s is copied as it is, without the edits", own->from);
    if (!SD_PUSH(&c->companions->files, *own))
        return sd_fail_memory(c->err);
    own->from = own->to = NULL;
    return copy(&c->companions->files.items[c->companions->files.count - 1], c->saving, c->inputs,
                c->err);
}

static char *path_within(const char *folder, const char *name)
{
    char *path;
    return asprintf(&path, "%s%s%s", folder, sd_text_ends(sd_text_of(folder), "/") ? "" : "/",
                    name) < 0
               ? NULL
               : path;
}

/* The recursion ends in a component. */
// NOLINTNEXTLINE(misc-no-recursion)
static sd_status copy_folder(const copier *c, const char *from, const char *to, bool is_component)
{
    sd_folder_list files;
    int code = sd_os_list(&files, from);
    sd_status status = code ? sd_fail_system(c->err, from, "read", code) : SD_OK;
    for (size_t i = 0; i < files.count && status == SD_OK; i++) {
        const char *name = sd_os_list_at(&files, i);
        if (name[0] == '.')
            continue;
        sd_companion own = {path_within(from, name), path_within(to, name), {.fd = -1}};
        status = own.from && own.to ? consider(c, &own, is_component) : sd_fail_memory(c->err);
        free(own.from);
        free(own.to);
    }
    sd_os_list_free(&files);
    return status;
}

static sd_status prepare(copier c, const char *from, const char *to)
{
    json_t *components = from && to ? sd_list_components(from) : NULL;
    c.components = components;
    sd_status status = components ? copy_folder(&c, from, to, false) : sd_fail_memory(c.err);
    json_decref(components);
    return status;
}

sd_status sd_companions_prepare(sd_companions *companions, const sd_saving *saving,
                                const sd_inputs *inputs, sd_error *err)
{
    if (!sd_came_from_folder(saving->checkpoint))
        return SD_OK;
    char *from = sd_find_configuration(saving->checkpoint);
    char *to = sd_folder_of(saving->path);
    sd_status status = prepare((copier){companions, saving, inputs, .err = err}, from, to);
    free(from);
    free(to);
    return status;
}

sd_status sd_companions_prepare_from(sd_companions *companions, const sd_saving *saving,
                                     const char *from, const char *to, const json_t *skipped,
                                     sd_error *err)
{
    return prepare((copier){companions, saving, &(sd_inputs){.files.count = 0}, .skipped = skipped,
                            .err = err},
                   from, to);
}

sd_status sd_companions_commit(sd_companions *companions, const sd_saving *saving, sd_error *err)
{
    for (size_t i = 0; i < companions->files.count && !saving->options.dry_run; i++) {
        sd_companion *companion = &companions->files.items[i];
        sd_status status = sd_output_commit(&companion->output, err);
        /* Another save from the same folder may have been quicker. */
        if (status != SD_OK &&
            !(status == SD_ERR_EXISTS && have_same_content(saving, companion->to, companion->from)))
            return status;
        if (saving->options.copied)
            saving->options.copied(saving->options.context, companion->to);
    }
    return SD_OK;
}

void sd_companions_free(sd_companions *companions)
{
    for (size_t i = 0; i < companions->files.count; i++) {
        sd_output_close(&companions->files.items[i].output);
        free(companions->files.items[i].from);
        free(companions->files.items[i].to);
    }
    free(companions->files.items);
    /* A folder stays only if a file took its name in it. */
    for (size_t i = 0; i < companions->folders.count; i++) {
        sd_os_remove(companions->folders.items[i]);
        free(companions->folders.items[i]);
    }
    free(companions->folders.items);
}
