#include "formats/ranks/names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>

static const char DIGITS[] = "0123456789";

static bool matches(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, 0) == 0;
}

/* The digits after a word and perhaps a separator. NULL data if there are none. */
static sd_text number_after(const char *name, const char *word)
{
    for (const char *at = name; (at = strstr(at, word)); at++) {
        const char *number = at + strlen(word);
        number += *number && strchr("_-.=", *number);
        /* The rank of a LoRA adapter is that of its matrices. */
        if (isdigit((unsigned char)*number) && (at == name || !isalpha((unsigned char)at[-1])) &&
            !sd_text_ends((sd_text){name, (size_t)(at - name)}, "lora_"))
            return (sd_text){number, strspn(number, DIGITS)};
    }
    return (sd_text){0};
}

static bool read_number(uint64_t *number, sd_text digits)
{
    return digits.data && sd_text_to_number(digits, number) && *number <= INT32_MAX;
}

bool sd_is_deepspeed_name(const char *name)
{
    return matches(name, "*mp_rank_[0-9]*_model_states.pt") ||
           matches(name, "*mp_rank_[0-9]*_optim_states.pt") ||
           matches(name, "layer_[0-9]*model_states.pt") ||
           matches(name, "layer_[0-9]*-model_[0-9]*-model_states.pt");
}

static sd_set_kind kind_of(const char *name)
{
    if (matches(name, "consolidated.[0-9]*.pth"))
        return SD_SET_LLAMA;
    if (matches(name, "shard-[0-9]*-model-[0-9]*-of-[0-9]*.safetensors"))
        return SD_SET_PIECES;
    return sd_is_deepspeed_name(name) ? SD_SET_DEEPSPEED : SD_SET_PYTORCH;
}

bool sd_parse_rank_name(sd_rank_name *out, const char *name)
{
    static const char *const words[] = {[SD_SET_PYTORCH] = "rank",
                                        [SD_SET_LLAMA] = "consolidated",
                                        [SD_SET_PIECES] = "shard",
                                        [SD_SET_DEEPSPEED] = "zero_pp_rank"};
    *out = (sd_rank_name){.kind = kind_of(name)};
    sd_text digits = number_after(name, words[out->kind]);
    if (!read_number(&out->number, digits) || name[0] == '.' ||
        !(sd_is_checkpoint_name(sd_text_of(name)) || sd_text_ends(sd_text_of(name), ".bin")))
        return false;
    const char *rest = digits.data + digits.size;
    if (out->kind == SD_SET_PIECES) {
        /* A rank may have several files, and ranks count from 1. */
        snprintf(out->pattern, sizeof out->pattern, "shard-" SD_RANK_MARK "-model-00001%s",
                 strstr(rest, "-of-"));
        return out->number-- > 0;
    }
    snprintf(out->pattern, sizeof out->pattern, "%.*s" SD_RANK_MARK "%s", (int)(digits.data - name),
             name, rest);
    if (!read_number(&out->count, number_after(name, "world_size")) &&
        !(matches(rest, "[-_]of[-_]*") && read_number(&out->count, number_after(rest, "of"))))
        out->count = 0;
    return true;
}

bool sd_parse_megatron_path(uint64_t *number, const char *path)
{
    const char *folder = sd_base_name(path);
    folder -= folder > path;
    while (folder > path && folder[-1] != '/')
        folder--;
    return (matches(folder, "mp_rank_[0-9]*/*") || matches(folder, "tp_rank_[0-9]*/*")) &&
           read_number(number, number_after(folder, "rank"));
}

bool sd_is_set_pattern(const char *path)
{
    return (strstr(path, SD_RANK_MARK) || sd_text_ends(sd_text_of(path), SD_UNIVERSAL_PATTERN)) &&
           sd_os_lstat(path).error;
}

bool sd_names_training_state(const char *path)
{
    static const char *const words[] = {
        "optim",         "optimizer",     "optimizers",   "extra_state", "scheduler",
        "rng",           "random_states", "scaler",       "sampler",     "dataloader",
        "training_args", "train_state",   "lr_scheduler", "data.pt"};
    const char *name = sd_base_name(path);
    for (const char *part = path; part; part = strchr(part, '/')) {
        part += part[0] == '/';
        for (size_t i = 0; i < SD_COUNT_OF(words); i++) {
            if (sd_text_starts(sd_text_of(part), sd_text_of(words[i])) &&
                !isalpha((unsigned char)part[strlen(words[i])]))
                return true;
        }
    }
    return !sd_is_deepspeed_name(name) && !strstr(name, "model") &&
           (matches(name, "*[-_.]optim[-_.]*") || matches(name, "*[-_.]optimizer[-_.]*"));
}
