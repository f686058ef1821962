#include "formats/save/companions.h"
#include "formats/save/loader_names.h"
#include "formats/save/model_folder.h"

#include <statedict/convert.h>

#include <limits.h>
#include <stdio.h>

static bool has_weights(const char *folder, const char *component)
{
    char path[PATH_MAX];
    sd_folder_list files;
    bool found = false;
    snprintf(path, sizeof path, "%s/%s", folder, component);
    sd_os_list(&files, path);
    for (size_t i = 0; i < files.count; i++)
        found |= sd_parse_loader_name(&(sd_loader_name){0}, sd_os_list_at(&files, i));
    sd_os_list_free(&files);
    return found;
}

/* NULL if memory ran out. */
static json_t *list_models(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/model_index.json", folder);
    json_t *all = sd_os_stat(path).error ? json_object() : sd_list_components(folder);
    for (void *at = json_object_iter(all), *next; at; at = next) {
        next = json_object_iter_next(all, at);
        if (!has_weights(folder, json_object_iter_key(at)))
            json_object_del(all, json_object_iter_key(at));
    }
    return all;
}

sd_status sd_pipeline_list(const char *folder, sd_component_fn *found, void *context, sd_error *err)
{
    if (!folder || !found)
        return sd_fail(err, SD_ERR_ARGUMENT, "the folder or the function is NULL");
    json_t *models = list_models(folder);
    for (void *at = json_object_iter(models); at; at = json_object_iter_next(models, at))
        found(context, json_object_iter_key(at));
    sd_status status = models ? SD_OK : sd_fail_memory(err);
    json_decref(models);
    return status;
}

sd_status sd_pipeline_copy_rest(const char *from, const char *to, const sd_save_options *options,
                                sd_error *err)
{
    if (!from || !to)
        return sd_fail(err, SD_ERR_ARGUMENT, "a folder is NULL");
    sd_saving saving = {.checkpoint = &(sd_checkpoint){.name = from}};
    if (sd_options_take(&saving.options, sizeof saving.options, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    sd_companions companions = {0};
    json_t *models = list_models(from);
    sd_status status = models
                           ? sd_companions_prepare_from(&companions, &saving, from, to, models, err)
                           : sd_fail_memory(err);
    if (status == SD_OK)
        status = sd_companions_commit(&companions, &saving, err);
    sd_companions_free(&companions);
    json_decref(models);
    return status;
}
