#include "formats/save/model_folder.h"

#include "formats/shared/text_file.h"

#include <limits.h>
#include <stdio.h>

static bool has_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && !sd_os_stat(path).error;
}

/* NULL if there is none that can be read. */
static json_t *read_json(const char *folder, const char *name)
{
    char path[PATH_MAX];
    bool exists = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX &&
                  sd_os_stat(path).kind == SD_FILE_REGULAR;
    return exists ? json_load_file(path, 0, NULL) : NULL;
}

static bool has_configuration(const char *folder)
{
    return has_file(folder, "config.json") || has_file(folder, "adapter_config.json");
}

char *sd_find_configuration(const sd_checkpoint *checkpoint)
{
    char *own = sd_folder_of(checkpoint->source->name);
    sd_format format = checkpoint->format;
    if (!own || has_configuration(own) ||
        (format != SD_FORMAT_RANKS && format != SD_FORMAT_DEEPSPEED && format != SD_FORMAT_DCP))
        return own;
    char other[PATH_MAX];
    snprintf(other, sizeof other, "%s/huggingface", own);
    bool is_theirs = has_configuration(other);
    if (!is_theirs) {
        snprintf(other, sizeof other, "%s/..", own);
        is_theirs = has_configuration(other) &&
                    (!sd_same_file(sd_os_stat(own), sd_os_stat(checkpoint->name)) ||
                     has_file(other, "trainer_state.json"));
    }
    if (!is_theirs)
        return own;
    free(own);
    return strdup(other);
}

static bool add_component(json_t *all, const char *folder, const char *name)
{
    bool is_subfolder =
        name && name[0] && name[0] != '.' && !strchr(name, '/') && has_file(folder, name);
    return !is_subfolder || json_object_set_new(all, name, json_null()) == 0;
}

json_t *sd_list_components(const char *folder)
{
    json_t *all = json_object();
    json_t *pipeline = read_json(folder, "model_index.json");
    json_t *modules = read_json(folder, "modules.json");
    bool ok = all && add_component(all, folder, "additional_chat_templates");
    for (void *at = json_object_iter(pipeline); at && ok; at = json_object_iter_next(pipeline, at))
        ok = add_component(all, folder, json_object_iter_key(at));
    for (size_t i = 0; i < json_array_size(modules) && ok; i++)
        ok = add_component(all, folder,
                           json_string_value(json_object_get(json_array_get(modules, i), "path")));
    json_decref(pipeline);
    json_decref(modules);
    if (!ok)
        json_decref(all);
    return ok ? all : NULL;
}

sd_status sd_update_companion(sd_source **out, const sd_checkpoint *checkpoint, const char *path,
                              sd_error *err)
{
    *out = NULL;
    if (!(checkpoint->dequantized || checkpoint->head_untied) ||
        strcmp(sd_base_name(path), "config.json") != 0)
        return SD_OK;
    json_t *config;
    sd_status status = sd_read_settings(&config, path, err);
    if (status != SD_OK)
        return status;
    sd_buffer text = {0};
    if (checkpoint->dequantized)
        json_object_del(config, "quantization_config");
    if (checkpoint->head_untied)
        text.failed = json_object_set_new(config, "tie_word_embeddings", json_false()) != 0;
    sd_json_write(&text, config, JSON_INDENT(2));
    sd_buffer_add(&text, "\n", 1);
    status =
        text.failed ? sd_fail_memory(err) : sd_source_copy(out, path, text.data, text.size, err);
    sd_buffer_free(&text);
    json_decref(config);
    return status;
}

void sd_tell_of_configured_dtype(const sd_saving *saving)
{
    const sd_node *root = saving->checkpoint->root;
    const sd_tensor *largest = NULL;
    for (size_t i = 0; i < sd_value_count(root); i++) {
        const sd_tensor *tensor = sd_node_tensor(sd_value_at(root, i));
        largest = tensor && (!largest || tensor->count > largest->count) ? tensor : largest;
    }
    char *folder = sd_folder_of(saving->path);
    json_t *config = folder && largest ? read_json(folder, "config.json") : NULL;
    const json_t *name = json_object_get(config, "dtype");
    sd_dtype stated =
        sd_dtype_from_name(json_string_value(name ? name : json_object_get(config, "torch_dtype")));
    if (largest && (stated == SD_FLOAT16 || stated == SD_BFLOAT16) && largest->dtype != stated &&
        (largest->dtype == SD_FLOAT32 || largest->dtype == SD_FLOAT16 ||
         largest->dtype == SD_BFLOAT16))
        sd_saving_notice(saving,
                         "config.json says %s, so from_pretrained rounds these %s weights unless "
                         "it is given their dtype",
                         sd_dtype_name(stated), sd_dtype_name(largest->dtype));
    json_decref(config);
    free(folder);
}
