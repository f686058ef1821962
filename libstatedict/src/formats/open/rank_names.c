#include "formats/open/rank_names.h"

#include "base/memory.h"

#include <ctype.h>
#include <fnmatch.h>

static bool matches(const char *path, const char *const *patterns, size_t count)
{
    const char *name = sd_base_name(path);
    const char *with_folder = name - (name > path);
    while (with_folder > path && with_folder[-1] != '/')
        with_folder--;
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(patterns[i], strchr(patterns[i], '/') ? with_folder : name, 0) == 0)
            return true;
    }
    return false;
}

/* As in rank0.pt, model_world_size_4_rank_3.pt and model_final.rank_1.pth. */
static bool has_rank_number(const char *name)
{
    static const char word[] = "rank";
    for (const char *at = name; (at = strstr(at, word)); at++) {
        const char *number = at + strlen(word);
        number += *number && strchr("_-.=", *number);
        /* The rank of a LoRA adapter is that of its matrices. */
        if (isdigit((unsigned char)*number) && (at == name || !isalpha((unsigned char)at[-1])) &&
            !sd_text_ends((sd_text){name, (size_t)(at - name)}, "lora_"))
            return true;
    }
    return false;
}

bool sd_is_rank_name(const char *path)
{
    static const char *const patterns[] = {"consolidated.[0-9][0-9]*.*",
                                           "shard-[0-9]*-model-[0-9]*-of-[0-9]*",
                                           "mp_rank_[0-9]*/*", "tp_rank_[0-9]*/*"};
    return has_rank_number(sd_base_name(path)) || matches(path, patterns, SD_COUNT_OF(patterns));
}

bool sd_may_be_only_rank(const char *path)
{
    static const char *const patterns[] = {"consolidated.00.*", "mp_rank_00_model_states.pt",
                                           "mp_rank_00/*", "*world_size_1_rank_0*"};
    return matches(path, patterns, SD_COUNT_OF(patterns));
}
