#include "formats/save/target.h"

#include "formats/dcp/dcp.h"
#include "formats/save/companions.h"
#include "formats/save/loader_names.h"
#include "formats/shards/old_set.h"
#include "formats/shards/shards.h"

#include <statedict/convert.h>

#include <limits.h>
#include <stdio.h>
#include <strings.h>

typedef enum place { FILE_PLACE, FOLDER_PLACE, INDEX_PLACE } place;

static bool names_safetensors(const char *path)
{
    const char *name = sd_base_name(path);
    return sd_names_index(name) ? strstr(name, SD_SAFETENSORS_SUFFIX ".") != NULL
                                : sd_text_ends(sd_text_of(name), SD_SAFETENSORS_SUFFIX);
}

static const char *own_file_name(const sd_checkpoint *checkpoint)
{
    return checkpoint->source && !checkpoint->wrapping ? sd_base_name(checkpoint->source->name)
                                                       : "";
}

/* Whether the input is a model's folder, or the file or index that a loader would take from one. */
static bool is_model_folder(const sd_checkpoint *checkpoint)
{
    return own_file_name(checkpoint)[0] &&
           (sd_format_is_sharded(checkpoint->format) || sd_came_from_folder(checkpoint) ||
            sd_parse_loader_name(&(sd_loader_name){0}, own_file_name(checkpoint)));
}

static place place_of(const sd_checkpoint *checkpoint, const char *path,
                      const sd_save_options *options)
{
    sd_text text = sd_text_of(path);
    sd_file_kind kind = sd_os_stat(path).kind;
    bool sharding = options->max_shard_size > 0 || sd_format_is_sharded(options->format);
    /* Where shards are in play, a folder needs no slash. */
    bool wants_folder = sharding || sd_format_is_sharded(checkpoint->format);
    if (sd_text_ends(text, "/") || (options->format == SD_FORMAT_DCP && text.size > 0) ||
        (kind != SD_FILE_UNKNOWN ? wants_folder && kind == SD_FILE_FOLDER
                                 : sharding && text.size > 0 && !strchr(sd_base_name(path), '.')))
        return FOLDER_PLACE;
    bool own_index =
        sd_format_is_sharded(checkpoint->format) && sd_path_is_source(path, checkpoint->source);
    return own_index || sd_names_index(sd_base_name(path)) ? INDEX_PLACE : FILE_PLACE;
}

static sd_format choose_format(const sd_checkpoint *checkpoint, const char *path, place where,
                               const sd_save_options *options)
{
    bool folder_to_folder = where == FOLDER_PLACE && checkpoint->format == SD_FORMAT_SAFETENSORS &&
                            is_model_folder(checkpoint);
    bool stays_sharded = where == FOLDER_PLACE && sd_format_is_sharded(checkpoint->format);
    sd_format format = options->format;
    if (!format && (stays_sharded || folder_to_folder ||
                    (where == INDEX_PLACE && sd_path_is_source(path, checkpoint->source))))
        format = checkpoint->format;
    bool was_merged =
        checkpoint->format == SD_FORMAT_RANKS || checkpoint->format == SD_FORMAT_DEEPSPEED;
    if (!format && (names_safetensors(path) || (where == FOLDER_PLACE && was_merged)))
        format = SD_FORMAT_SAFETENSORS;
    if (!format)
        format = SD_FORMAT_ZIP;
    if (!stays_sharded && where != INDEX_PLACE && options->max_shard_size == 0)
        return format;
    return format == SD_FORMAT_SAFETENSORS ? SD_FORMAT_SHARDED_SAFETENSORS
           : format == SD_FORMAT_ZIP       ? SD_FORMAT_SHARDED_ZIP
                                           : format;
}

sd_format sd_checkpoint_save_format(const sd_checkpoint *checkpoint, const char *path,
                                    const sd_save_options *options)
{
    if (!checkpoint)
        return SD_FORMAT_NONE;
    sd_save_options own;
    sd_options_copy(&own, sizeof own, options);
    path = path ? path : "";
    return choose_format(checkpoint, path, place_of(checkpoint, path, &own), &own);
}

/* In their own format, a model's weights keep their name. In another they keep their loader and
 * variant. All else gets the name that transformers seeks. */
static char *path_in_folder(const sd_checkpoint *checkpoint, const char *folder, sd_format format)
{
    const char *own = own_file_name(checkpoint);
    sd_loader_name parts;
    bool is_known = sd_parse_loader_name(&parts, own);
    parts.is_safetensors = sd_format_is_safetensors(format);
    parts.is_index = sd_format_is_sharded(format);
    char usual[SD_NAME_SIZE];
    sd_spell_loader_name(usual, &parts);
    bool keeps_name = !is_known && format == checkpoint->format && is_model_folder(checkpoint);
    char *path;
    if (asprintf(&path, "%s%s%s", folder, sd_text_ends(sd_text_of(folder), "/") ? "" : "/",
                 format == SD_FORMAT_DCP ? SD_DCP_METADATA
                 : keeps_name            ? own
                                         : usual) < 0)
        return NULL;
    return path;
}

static sd_status refuse(const char *path, const char *cause, const char *advice, sd_error *err)
{
    sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: %s", path, cause);
    sd_advise(err, "%s", advice);
    return SD_ERR_UNSUPPORTED;
}

static bool has_ending(const char *path, const char *const *endings)
{
    size_t size = strlen(path);
    for (; *endings; endings++) {
        if (size >= strlen(*endings) && strcasecmp(path + size - strlen(*endings), *endings) == 0)
            return true;
    }
    return false;
}

#define HAS_ENDING(path, ...) has_ending(path, (const char *const[]){__VA_ARGS__, NULL})

/* The input's container, if path promises the same. Many ordinary checkpoints end in .tar, so that
 * promises one only where the checkpoint really was a member of an archive. */
static const char *promised_container(const char *path, const sd_checkpoint *checkpoint)
{
    const char *archive = checkpoint->archive;
    if (checkpoint->format == SD_FORMAT_TORCHSCRIPT &&
        HAS_ENDING(path, ".jit", ".ptl", ".torchscript", ".ts", ".jit.pt", ".torchscript.pt"))
        return "a TorchScript module";
    if (checkpoint->format == SD_FORMAT_PICKLE && HAS_ENDING(path, ".pkl", ".pickle"))
        return "a plain pickle";
    if (!archive || !checkpoint->source)
        return NULL;
    bool is_member = strcmp(archive, "gzip") != 0 || checkpoint->source->whole;
    bool promises = HAS_ENDING(path, ".nemo", ".qnemo", ".mar", ".gz", ".tgz") ||
                    (strcmp(archive, "zip") == 0 && HAS_ENDING(path, ".zip")) ||
                    (is_member && HAS_ENDING(path, ".tar") &&
                     !HAS_ENDING(path, ".pth.tar", ".pt.tar", ".ckpt.tar"));
    return promises ? "an archive" : NULL;
}

static sd_status check(const sd_target *target, const sd_checkpoint *checkpoint, bool wants_shards,
                       sd_error *err)
{
    const char *path = target->path;
    const sd_format_ops *ops = sd_find_format(target->format);
    if (!ops || !ops->write)
        return refuse(path, "that format cannot be written", "Write the zip format or safetensors.",
                      err);
    if (wants_shards && !sd_format_is_sharded(target->format))
        return refuse(path, "shards are not written in that format",
                      "Write the zip format or safetensors.", err);
    if (!sd_format_is_safetensors(target->format) && names_safetensors(path))
        return refuse(path, "torch.load would take a file of this name for safetensors",
                      "Choose a name that ends in .pt.", err);
    const char *container = promised_container(path, checkpoint);
    if (container) {
        sd_error_fill(
            err, SD_ERR_UNSUPPORTED,
            "%s: the name promises %s like the input, but only the checkpoint in it can be written",
            path, container);
        sd_advise(err, "Choose a name that ends in .pth or .safetensors.");
        return SD_ERR_UNSUPPORTED;
    }
    const sd_input *input = sd_inputs_at(&target->inputs, path);
    return input && input->role == SD_INPUT_PART ? sd_fail_part_of_input(path, err) : SD_OK;
}

sd_status sd_choose_target(sd_target *target, const sd_checkpoint *checkpoint, const char *path,
                           const sd_save_options *options, sd_error *err)
{
    place where = place_of(checkpoint, path, options);
    *target = (sd_target){.format = choose_format(checkpoint, path, where, options),
                          .is_named_by_folder = where == FOLDER_PLACE};
    if (sd_inputs_find(&target->inputs, checkpoint, err) != SD_OK)
        return SD_ERR_MEMORY;
    bool sharded = sd_format_is_sharded(target->format);
    if (where == FOLDER_PLACE)
        target->path = path_in_folder(checkpoint, path, target->format);
    else if (asprintf(&target->path, "%s%s", path,
                      sharded && where == FILE_PLACE ? SD_INDEX_SUFFIX : "") < 0)
        target->path = NULL;
    if (!target->path)
        return sd_fail_memory(err);
    const char *slash = strrchr(target->path, '/');
    if (slash && slash > target->path && (sharded || where == FOLDER_PLACE)) {
        target->folder = strndup(target->path, (size_t)(slash - target->path));
        if (!target->folder)
            return sd_fail_memory(err);
    }
    return check(target, checkpoint, options->max_shard_size > 0 || where == INDEX_PLACE, err);
}

void sd_target_free(sd_target *target)
{
    free(target->path);
    free(target->folder);
    sd_inputs_free(&target->inputs);
}

static sd_status fail_is_input(const char *path, sd_error *err)
{
    return sd_fail_with(err, SD_CAUSE_OUTPUT_IS_INPUT, "%s: the output is the input itself", path);
}

/* A shard that was opened on its own would be replaced, or lose its index. */
static sd_status spare_lone_shards(const sd_target *target, const sd_checkpoint *checkpoint,
                                   sd_error *err)
{
    sd_shard_names old;
    sd_status status =
        sd_read_shard_names(&old, target->path, checkpoint) ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < old.set.count && status == SD_OK; i++) {
        char *shard = sd_path_beside(target->path, old.set.entries[i].key.data);
        const sd_input *input = shard ? sd_inputs_at(&target->inputs, shard) : NULL;
        if (!shard)
            status = sd_fail_memory(err);
        else if (input && input->role != SD_INPUT_PART)
            status =
                sd_fail_with(err, SD_CAUSE_OUTPUT_IS_INPUT,
                             "%s: the output would replace the set that the input %s belongs to",
                             target->path, shard);
        free(shard);
    }
    sd_shard_names_free(&old);
    return status;
}

/* Weights in a second format are the one thing in the input's folder that may be written anew. */
static bool is_other_checkpoint_of_input(const sd_checkpoint *checkpoint, const char *path)
{
    sd_file_info output = sd_os_stat(path);
    bool found = false;
    if (output.error || sd_parse_loader_name(&(sd_loader_name){0}, sd_base_name(path)))
        return false;
    for (size_t i = 0; i < checkpoint->unread.count && !found; i++) {
        char own[PATH_MAX];
        snprintf(own, sizeof own, "%s/%s", checkpoint->name,
                 checkpoint->unread.items[i].omission.file);
        found = checkpoint->unread.items[i].kind == SD_UNREAD_BESIDE &&
                sd_same_file(sd_os_stat(own), output);
    }
    return found;
}

static sd_status spare_inputs(const sd_target *target, const sd_checkpoint *checkpoint,
                              const char *path, sd_error *err)
{
    /* A model's folder may well get a second format. */
    bool own_folder = target->format == checkpoint->format &&
                      sd_same_file(sd_os_stat(checkpoint->name), sd_os_stat(path));
    if (own_folder || sd_inputs_at(&target->inputs, target->path))
        return fail_is_input(path, err);
    if (sd_is_companion(checkpoint, target->path) ||
        is_other_checkpoint_of_input(checkpoint, target->path))
        return sd_fail_with(err, SD_CAUSE_OUTPUT_IS_INPUT, "%s: is a file of the input's model",
                            path);
    return sd_format_is_sharded(target->format) ? spare_lone_shards(target, checkpoint, err)
                                                : SD_OK;
}

sd_status sd_checkpoint_guard_input(const sd_checkpoint *checkpoint, const char *path,
                                    const sd_save_options *options, sd_error *err)
{
    sd_save_options own;
    if (!path)
        return sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    /* This comes before any fault of the name. A member's source may not bear its archive's. */
    sd_file_info opened = sd_os_stat(checkpoint->name);
    if (checkpoint->source && opened.kind == SD_FILE_REGULAR &&
        sd_same_file(opened, sd_os_stat(path)))
        return fail_is_input(path, err);
    sd_target target;
    sd_status status = sd_choose_target(&target, checkpoint, path, &own, err);
    if (status == SD_OK)
        status = spare_inputs(&target, checkpoint, path, err);
    sd_target_free(&target);
    return status;
}
