#include "formats/save/companions.h"

#include "formats/save/target.h"
#include "formats/shards/shards.h"

#include <fnmatch.h>

/* Configurations, vocabularies, chat templates and a model's own code. */
static const char *const needed[] = {"*.json", "*.yaml",  "*.yml",      "*.txt",      "*.jinja",
                                     "*.py",   "*.model", "*.model.v*", "*.tiktoken", "*.spm",
                                     "*.bpe",  "*.codes", "*.vocab",    "*.tokenizer"};

static const char *const training_state[] = {
    "trainer_state.json", "training_args.*", "*_results.json", "*_results.txt", "log.*", "*_log.*",
    "zero_to_fp32.py"};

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

static bool have_same_content(const char *path, const char *other_path)
{
    sd_source *a = NULL;
    sd_source *b = NULL;
    bool same = sd_source_open_one_of_many(&a, path, false, NULL) == SD_OK &&
                sd_source_open_one_of_many(&b, other_path, false, NULL) == SD_OK &&
                a->size == b->size;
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

static sd_status fill(sd_output *output, const char *from, sd_error *err)
{
    sd_source *source;
    sd_status status = sd_source_open_one_of_many(&source, from, false, err);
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
        status = fill(&companion->output, companion->from, err);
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

static void tell_left_out(const sd_saving *saving, const char *path)
{
    const char *raw = sd_base_name(path);
    char name[4 * SD_NAME_SIZE];
    sd_text_escape(name, sizeof name, raw, strlen(raw));
    if (!saving->options.left_out || sd_is_shard_name(raw) || is_reported(saving->checkpoint, name))
        return;
    sd_omission omission = {.file = name,
                            .reason = sd_os_stat(path).kind == SD_FILE_FOLDER
                                          ? "a folder beside the weights"
                                      : is_training_state(raw) ? "training state"
                                                               : "a file beside the weights"};
    saving->options.left_out(saving->options.context, &omission);
}

static sd_status consider(sd_companions *companions, const char *name, const sd_saving *saving,
                          const sd_inputs *inputs, sd_error *err)
{
    sd_companion own = {sd_path_beside(saving->checkpoint->source->name, name),
                        sd_path_beside(saving->path, name),
                        {.fd = -1}};
    bool ok = own.from && own.to;
    bool is_new = ok && !sd_inputs_at(inputs, own.from) &&
                  !sd_same_file(sd_os_stat(own.from), sd_os_stat(own.to));
    if (is_new && !is_needed(own.from)) {
        tell_left_out(saving, own.from);
    } else if (is_new && !have_same_content(own.to, own.from)) {
        ok = SD_PUSH(companions, own);
        if (ok)
            return copy(&companions->items[companions->count - 1], saving, inputs, err);
    }
    free(own.from);
    free(own.to);
    return ok ? SD_OK : sd_fail_memory(err);
}

sd_status sd_companions_prepare(sd_companions *companions, const sd_saving *saving,
                                const sd_inputs *inputs, sd_error *err)
{
    if (!sd_came_from_folder(saving->checkpoint))
        return SD_OK;
    char *folder = sd_folder_of(saving->checkpoint->source->name);
    if (!folder)
        return sd_fail_memory(err);
    sd_folder_list files;
    int code = sd_os_list(&files, folder);
    sd_status status = code ? sd_fail_system(err, folder, "read", code) : SD_OK;
    for (size_t i = 0; i < files.count && status == SD_OK; i++) {
        if (sd_os_list_at(&files, i)[0] != '.')
            status = consider(companions, sd_os_list_at(&files, i), saving, inputs, err);
    }
    sd_os_list_free(&files);
    free(folder);
    return status;
}

sd_status sd_companions_commit(sd_companions *companions, const sd_saving *saving, sd_error *err)
{
    for (size_t i = 0; i < companions->count && !saving->options.dry_run; i++) {
        sd_companion *companion = &companions->items[i];
        sd_status status = sd_output_commit(&companion->output, err);
        /* Another save from the same folder may have been quicker. */
        if (status != SD_OK &&
            !(status == SD_ERR_EXISTS && have_same_content(companion->to, companion->from)))
            return status;
        if (saving->options.copied)
            saving->options.copied(saving->options.context, companion->to);
    }
    return SD_OK;
}

void sd_companions_free(sd_companions *companions)
{
    for (size_t i = 0; i < companions->count; i++) {
        sd_output_close(&companions->items[i].output);
        free(companions->items[i].from);
        free(companions->items[i].to);
    }
    free(companions->items);
}
