/* Finds the checkpoint in a model's folder. */
#include "formats/shards/shards.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

bool sd_is_shard_name(const char *name)
{
    return fnmatch("*-[0-9][0-9][0-9][0-9][0-9]*-of-[0-9][0-9][0-9][0-9][0-9]*", name, 0) == 0;
}

/* An index may carry a variant, as in model.safetensors.index.fp16.json. */
static bool is_index_name(const char *name)
{
    const char *rest = name[0] != '.' ? strstr(name, ".index.") : NULL;
    const char *last_dot = rest ? strchr(rest + strlen(".index."), '.') : NULL;
    return rest && strcmp(last_dot ? last_dot : rest + strlen(".index"), ".json") == 0;
}

static int is_entry(const struct dirent *file)
{
    const char *name = file->d_name;
    return strcmp(name, SD_USUAL_SAFETENSORS_NAME) == 0 || strcmp(name, SD_USUAL_ZIP_NAME) == 0 ||
           is_index_name(name);
}

static sd_status fail_several(const char *folder, struct dirent **files, int count, sd_error *err)
{
    char names[900];
    sd_line line = sd_line_start(names, sizeof names);
    for (int i = 0; i < count; i++) {
        sd_line_add(&line, sd_text_of(i > 0 ? ", " : ""));
        sd_line_add(&line, sd_text_of(files[i]->d_name));
    }
    sd_error_fill(err, SD_ERR_AMBIGUOUS, "%s: the folder holds %d checkpoints", folder, count);
    sd_advise(err, "Name one of them: %s", sd_line_finish(&line));
    return SD_ERR_AMBIGUOUS;
}

sd_status sd_shards_find_entry(char entry[SD_NAME_SIZE], const char *folder, sd_error *err)
{
    struct dirent **files;
    int count = scandir(folder, &files, is_entry, alphasort);
    if (count < 0)
        return sd_fail_system(err, folder, "read", errno);
    if (count == 1)
        snprintf(entry, SD_NAME_SIZE, "%s", files[0]->d_name);
    sd_status status = count > 1 ? fail_several(folder, files, count, err) : SD_OK;
    for (int i = 0; i < count; i++)
        free(files[i]);
    free(files);
    return status;
}
