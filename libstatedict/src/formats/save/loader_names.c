#include "formats/save/loader_names.h"

#include "formats/shards/shards.h"

#include <limits.h>
#include <stdio.h>

/* Every loader prefers safetensors. The stems are indexed by is_safetensors. */
static const struct {
    const char *stems[2];
    bool prefers_index;
} loaders[] = {
    {{"pytorch_model", "model"}, false},
    {{"diffusion_pytorch_model", "diffusion_pytorch_model"}, true},
    {{"adapter_model", "adapter_model"}, false},
};

void sd_spell_loader_name(char name[SD_NAME_SIZE], const sd_loader_name *parts)
{
    const char *stem = loaders[parts->loader].stems[parts->is_safetensors];
    const char *ending = parts->is_safetensors ? ".safetensors" : ".bin";
    const char *variant = parts->variant.size ? parts->variant.data : "";
    int size = (int)parts->variant.size;
    if (parts->is_index)
        snprintf(name, SD_NAME_SIZE, "%s%s.index%.*s.json", stem, ending, size, variant);
    else
        snprintf(name, SD_NAME_SIZE, "%s%.*s%s", stem, size, variant, ending);
}

/* The four forms of a name, in the order in which its loader tries them. */
enum { FORMS = 4 };

static sd_loader_name form_of(sd_loader_name parts, int rank)
{
    parts.is_safetensors = rank < 2;
    parts.is_index = (rank % 2 == 0) == loaders[parts.loader].prefers_index;
    return parts;
}

static bool is_spelled(const sd_loader_name *parts, const char *name)
{
    char spelled[SD_NAME_SIZE];
    sd_spell_loader_name(spelled, parts);
    return strcmp(spelled, name) == 0;
}

/* In every form, a variant is the last component but one. A lone shard has none. */
static sd_text possible_variant(const char *name)
{
    const char *end = strrchr(name, '.');
    const char *start = end ? sd_text_last((sd_text){name, (size_t)(end - name)}, '.') : NULL;
    return start && !sd_is_shard_name(name) ? (sd_text){start, (size_t)(end - start)}
                                            : sd_text_of("");
}

bool sd_parse_loader_name(sd_loader_name *out, const char *name)
{
    const sd_text variants[] = {sd_text_of(""), possible_variant(name)};
    for (size_t loader = 0; loader < SD_COUNT_OF(loaders); loader++) {
        for (int i = 0; i < 2 * FORMS; i++) {
            *out = form_of((sd_loader_name){.loader = loader, .variant = variants[i / FORMS]},
                           i % FORMS);
            if (is_spelled(out, name))
                return true;
        }
    }
    *out = (sd_loader_name){0};
    return false;
}

bool sd_find_preferred_file(char name[SD_NAME_SIZE], const char *path)
{
    const char *own = sd_base_name(path);
    sd_loader_name parts;
    if (!sd_parse_loader_name(&parts, own))
        return false;
    for (int rank = 0; rank < FORMS; rank++) {
        sd_loader_name form = form_of(parts, rank);
        sd_spell_loader_name(name, &form);
        if (strcmp(name, own) == 0)
            break;
        char other[PATH_MAX];
        snprintf(other, sizeof other, "%.*s%s", (int)(own - path), path, name);
        if (sd_os_stat(other).kind == SD_FILE_REGULAR)
            return true;
    }
    return false;
}

bool sd_find_adapter_beside(char name[SD_NAME_SIZE], const char *path)
{
    const char *own = sd_base_name(path);
    sd_loader_name parts;
    char other[PATH_MAX];
    snprintf(name, SD_NAME_SIZE, "adapter_config.json");
    snprintf(other, sizeof other, "%.*s%s", (int)(own - path), path, name);
    return sd_parse_loader_name(&parts, own) && parts.loader == 0 && !sd_os_stat(other).error;
}
