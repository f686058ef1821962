/* Finds the checkpoint in a model's folder. */
#include "formats/shards/shards.h"

#include <fnmatch.h>
#include <stdio.h>

bool sd_is_shard_name(const char *name)
{
    return fnmatch("*-[0-9][0-9][0-9][0-9][0-9]*-of-[0-9][0-9][0-9][0-9][0-9]*", name, 0) == 0;
}

bool sd_names_index(const char *name)
{
    return fnmatch("*.index.json", name, 0) == 0 ||
           (fnmatch("*.index.*.json", name, 0) == 0 && fnmatch("*.index.*.*.json", name, 0) != 0);
}

sd_status sd_shards_find_entry(char entry[SD_NAME_SIZE], const char *folder,
                               const sd_folder_list *files, sd_error *err)
{
    sd_choices found = {0};
    for (size_t i = 0; i < files->count; i++) {
        const char *name = sd_os_list_at(files, i);
        if (strcmp(name, SD_USUAL_SAFETENSORS_NAME) != 0 && strcmp(name, SD_USUAL_ZIP_NAME) != 0 &&
            (name[0] == '.' || !sd_names_index(name)))
            continue;
        snprintf(entry, SD_NAME_SIZE, "%s", name);
        sd_choices_add(&found, name, strlen(name));
    }
    if (found.count <= 1)
        return SD_OK;
    sd_error_fill_cause(err, SD_CAUSE_SEVERAL_FILES, "%s: the folder holds %zu checkpoints", folder,
                        found.count);
    sd_advise(err, "Name one of them: %s", sd_choices_text(&found, ""));
    sd_error_offer(err, &found);
    return SD_ERR_AMBIGUOUS;
}
