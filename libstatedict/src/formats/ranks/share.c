/* Tells when a file that is opened on its own holds only a part of a model. */
#include "formats/deepspeed/deepspeed.h"
#include "formats/ranks/set.h"
#include "formats/shards/shards.h"
#include "formats/shared/piece_offsets.h"
#include "torch/distributed.h"

#include <stdio.h>

static bool is_any_tensor(const sd_node *key, const sd_node *value)
{
    (void)key;
    return sd_node_tensor(value) != NULL;
}

/* Norms are all that is sure to be replicated. */
static bool is_model_parallel_slice(const sd_node *key, const sd_node *value)
{
    if (sd_is_text(key, "args") || sd_is_text(key, "rng_state") || sd_is_text(key, "optimizer"))
        return true;
    return sd_node_tensor(value) && !(sd_is_string(key) && strstr(key->text.data, "norm"));
}

static bool is_zero_partition(const sd_node *key, const sd_node *value)
{
    (void)value;
    return sd_is_text(key, "optimizer_state_dict") || sd_is_text(key, "frozen_param_fragments") ||
           sd_is_text(key, "shared_params");
}

static uint64_t count_in(const sd_node *container, const char *key)
{
    int64_t count;
    return sd_value_int(sd_value_find(container, key), &count) && count > 0 && count <= INT32_MAX
               ? (uint64_t)count
               : 0;
}

static bool has_shifted_piece(const sd_checkpoint *checkpoint)
{
    json_t *all = sd_piece_offsets_of(checkpoint);
    bool found = false;
    for (size_t i = 0; all && i < sd_value_count(checkpoint->root) && !found; i++) {
        const sd_tensor *piece = sd_node_tensor(sd_value_at(checkpoint->root, i));
        int64_t offsets[SD_MAX_RANK];
        bool known = piece && sd_read_piece_offsets(offsets, piece->rank, all,
                                                    sd_value_key(checkpoint->root, i)->text);
        for (size_t d = 0; known && d < piece->rank; d++)
            found |= offsets[d] != 0;
    }
    json_decref(all);
    return found;
}

/* By the highest number among the files that share a pattern. */
static uint64_t count_siblings(const char *pattern)
{
    sd_rank_set set;
    uint64_t count = sd_rank_set_find(&set, pattern, NULL) == SD_OK
                         ? set.files.items[set.files.count - 1].number + 1
                         : 0;
    sd_rank_set_free(&set);
    return count;
}

static bool has_other_megatron_folder(const char *path)
{
    char *above = sd_path_beside(path, "..");
    sd_folder_list files = {0};
    size_t count = 0;
    if (above)
        sd_os_list(&files, above);
    for (size_t i = 0; i < files.count; i++)
        count += sd_text_starts(sd_text_from(sd_text_of(sd_os_list_at(&files, i)), 1),
                                sd_text_of("p_rank_"));
    sd_os_list_free(&files);
    free(above);
    return count > 1;
}

static bool recognize_model_parallel(sd_share *share, const sd_checkpoint *checkpoint)
{
    const sd_node *args = sd_value_find(checkpoint->root, "args");
    const char *path = checkpoint->source->path;
    uint64_t number = 0;
    bool is_megatron = path && sd_parse_megatron_path(&number, path);
    uint64_t count = sd_max(count_in(args, "tensor_model_parallel_size"), 1) *
                     sd_max(count_in(args, "pipeline_model_parallel_size"), 1);
    if (!is_megatron) {
        const char *mark = strstr(sd_base_name(checkpoint->source->name), "mp_rank_");
        count = mark && sd_value_find(checkpoint->root, "ds_version")
                    ? count_in(checkpoint->root, "mp_world_size")
                    : 0;
        number = mark ? strtoull(mark + strlen("mp_rank_"), NULL, 10) : 0;
    }
    if (count <= 1 && !(is_megatron && (number > 0 || has_other_megatron_folder(path))))
        return false;
    *share =
        (sd_share){true,
                   {number, count > 1 ? count : 0, NULL},
                   "one rank's slices of a model that was split by tensor or pipeline parallelism",
                   is_model_parallel_slice};
    return true;
}

static void recognize_named(sd_share *share, const sd_checkpoint *checkpoint,
                            const sd_rank_name *name, const char *set)
{
    sd_rank rank = {name->number, name->count, set};
    if (name->kind == SD_SET_PIECES) {
        rank.count = count_siblings(set);
        rank.count = rank.count > 1 ? rank.count : 0;
        *share = (sd_share){true, rank, "one rank's pieces of a model", is_any_tensor};
    } else if (name->kind == SD_SET_LLAMA) {
        uint64_t files = count_siblings(set);
        rank.count = files > 1 ? files : sd_count_llama_ranks(checkpoint);
        if (rank.count > 1 || rank.number > 0)
            *share = (sd_share){true, rank, "one rank's slices of a model", sd_is_llama_slice};
    } else if (name->kind == SD_SET_DEEPSPEED) {
        rank.count = sd_max(sd_zero_partition_count(checkpoint->root),
                            count_in(checkpoint->root, "dp_world_size"));
        *share = (sd_share){true, rank, NULL, is_zero_partition};
    }
}

static sd_status note_shard(sd_checkpoint *checkpoint, const char *name, sd_error *err)
{
    bool is_shard = sd_is_shard_name(name) && !strstr(name, "-00001-of-00001");
    return !is_shard ||
                   sd_add_caveat(
                       checkpoint,
                       "it is named as one of several shards, so it holds only a part of a model; ",
                       "their folder or index gives all of it")
               ? SD_OK
               : sd_fail_memory(err);
}

sd_status sd_recognize_share(sd_checkpoint *checkpoint, sd_error *err)
{
    sd_share *share = &checkpoint->share;
    const char *path = checkpoint->source->name;
    const char *base = sd_base_name(path);
    if (checkpoint->format != SD_FORMAT_ZIP && checkpoint->format != SD_FORMAT_LEGACY &&
        checkpoint->format != SD_FORMAT_SAFETENSORS)
        return SD_OK;
    sd_rank_name name;
    bool is_named = !checkpoint->wrapping && sd_parse_rank_name(&name, base);
    const char *set =
        is_named ? sd_arena_join(&checkpoint->graph.arena, (sd_text){path, (size_t)(base - path)},
                                 sd_text_of(name.pattern))
                 : NULL;
    if (is_named && !set)
        return sd_fail_memory(err);
    const sd_node *sample = checkpoint->distributed;
    if (sample && sd_count_sharing_ranks(sample) != 1) {
        *share =
            (sd_share){true, .rank = {is_named ? name.number : 0, is_named ? name.count : 0, set}};
        share->is_rank = sd_read_saving_rank(&share->rank.number, sample) || is_named;
        if (share->rank.count == 0)
            share->rank.count =
                sd_max(sd_least_world_size(sample), is_named ? count_siblings(set) : 0);
    } else if (!recognize_model_parallel(share, checkpoint) && is_named) {
        recognize_named(share, checkpoint, &name, set);
    }
    if (!share->is_rank && has_shifted_piece(checkpoint))
        *share = (sd_share){.unmarked = "one rank's pieces of a model", .is_own = is_any_tensor};
    if (share->unmarked)
        return sd_add_caveat(checkpoint, "it holds only ", share->unmarked) ? SD_OK
                                                                            : sd_fail_memory(err);
    return share->is_rank ? SD_OK : note_shard(checkpoint, base, err);
}
