#include "checkpoint/budget.h"

#include "pickle/stored.h"
#include "tensor/elements.h"
#include "tensor/hash_only.h"
#include "tensor/layout.h"

#include <inttypes.h>

/* Weights shrink by a tenth when compressed, and pickles to about a tenth. */
enum { FREE_INFLATION = 100, FREE_PICKLE_INFLATION = 32 };

static uint64_t allowance(uint64_t file_size, uint64_t factor, uint64_t extra)
{
    uint64_t sum;
    bool overflow =
        __builtin_mul_overflow(file_size, factor, &sum) || __builtin_add_overflow(sum, extra, &sum);
    return overflow ? UINT64_MAX : sum;
}

/* A pickle's graph is many times its size and must fit in memory, so it may inflate less. */
void sd_limits_set_file_size(sd_checkpoint *checkpoint, uint64_t size)
{
    checkpoint->file_size = size;
    uint64_t *limit = &checkpoint->options.max_pickle_size;
    if (*limit == SD_DEFAULT_PICKLE_SIZE)
        *limit = sd_min(*limit, allowance(size, FREE_PICKLE_INFLATION, 8 << 20));
}

sd_status sd_check_inflation(const sd_checkpoint *checkpoint, const sd_source *source,
                             uint64_t size, sd_error *err)
{
    uint64_t packed = checkpoint->file_size ? checkpoint->file_size : source->size;
    uint64_t most = allowance(packed, FREE_INFLATION, checkpoint->options.max_inflation);
    if (size <= most)
        return SD_OK;
    return sd_fail_with(err, SD_CAUSE_MAX_INFLATION,
                        "%s: its %" PRIu64 " bytes unpack to more than %" PRIu64, source->name,
                        packed, most);
}

void sd_count_expansion(sd_checkpoint *checkpoint, sd_tensor *tensor)
{
    if (tensor->fault || !tensor->storage || sd_tensor_size(tensor) <= sd_stored_size(tensor))
        return;
    uint64_t excess = sd_tensor_size(tensor) - sd_stored_size(tensor);
    /* The storage of a sparse tensor's dense form is not in the file. */
    if (sd_is_sparse(tensor))
        checkpoint->stored -= sd_min(excess, checkpoint->stored);
    tensor->overexpanded = excess > checkpoint->options.max_expansion - checkpoint->expansion;
    if (!tensor->overexpanded)
        checkpoint->expansion += excess;
}

sd_budget sd_budget_start(const sd_checkpoint *checkpoint)
{
    enum { FREE_USES = 16, FREE_READINGS = 100, PATH_SIZE = 128 };
    const sd_open_options *limits = &checkpoint->options;
    uint64_t for_paths = allowance(limits->max_paths, PATH_SIZE, 0);
    /* Only paths that come of sharing count against the default. */
    uint64_t held = limits->max_paths == SD_DEFAULT_PATHS ? checkpoint->graph.item_count : 0;
    return (sd_budget){checkpoint, limits->max_paths + held,
                       allowance(checkpoint->graph.arena.used, FREE_USES, for_paths),
                       allowance(checkpoint->stored, FREE_READINGS, limits->max_expansion)};
}

uint64_t sd_weight(const sd_node *node)
{
    enum { STEP = 32 };
    if (sd_is(node, SD_NODE_STORED))
        return STEP + node->stored->place.size;
    if (!sd_has_items(node))
        return STEP + (sd_has_text(node) ? node->text.size : 0);
    uint64_t weight = STEP * ((uint64_t)node->count + 1);
    size_t stride = node->kind == SD_NODE_DICT ? 2 : 1;
    for (size_t i = 0; !sd_is_sequence(node) && i < node->count; i += stride)
        weight += sd_has_text(node->items[i]) ? node->items[i]->text.size : 0;
    return weight;
}

sd_status sd_spend(sd_budget *budget, uint64_t weight, sd_error *err)
{
    if (weight <= budget->description) {
        budget->description -= weight;
        return SD_OK;
    }
    return sd_fail_limit(err, budget->checkpoint, SD_CAUSE_MAX_PATHS,
                         budget->checkpoint->options.max_paths, "paths' worth of repeated values");
}

sd_status sd_spend_on_path(sd_budget *budget, uint64_t size, sd_error *err)
{
    if (budget->paths == 0)
        return sd_fail_paths(err, budget->checkpoint);
    budget->paths--;
    return sd_spend(budget, size, err);
}

sd_status sd_spend_on_data(sd_budget *budget, const sd_tensor *tensor, sd_error *err)
{
    if (tensor->overexpanded)
        return sd_check_expansion(tensor, err);
    if (!sd_tensor_has_data(tensor) || sd_tensor_is_hash_only(tensor))
        return SD_OK;
    if (sd_tensor_size(tensor) <= budget->data) {
        budget->data -= sd_tensor_size(tensor);
        return SD_OK;
    }
    return sd_fail_limit(err, budget->checkpoint, SD_CAUSE_MAX_EXPANSION,
                         budget->checkpoint->options.max_expansion, "bytes of repeated tensors");
}
