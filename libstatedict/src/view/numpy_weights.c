#include "view/numpy_weights.h"

#include "checkpoint/budget.h"
#include "torch/composite.h"

static bool names_weights(const sd_node *key)
{
    static const char *const names[] = {"model", "state_dict", "blobs", "weights", "params"};
    for (size_t i = 0; i < SD_COUNT_OF(names); i++) {
        if (sd_is_text(key, names[i]))
            return true;
    }
    return false;
}

bool sd_is_array_weight(const sd_node *key, const sd_node *value)
{
    return value->role == SD_ROLE_ARRAY && sd_is_string(key) &&
           (memchr(key->text.data, '.', key->text.size) || sd_is_text(key, "weight") ||
            sd_is_text(key, "bias") || sd_text_ends(key->text, "_w") ||
            sd_text_ends(key->text, "_b"));
}

/* Arrays are also data and results, so the names must be a model's. */
static bool is_model(const sd_node *dict, bool named_so)
{
    size_t count = sd_value_kind(dict) == SD_KIND_DICT ? sd_value_count(dict) : 0;
    size_t arrays = 0;
    for (size_t i = 0; i < count; i++) {
        const sd_node *key = sd_value_key(dict, i);
        if (!sd_is_string(key) || sd_value_at(dict, i)->role != SD_ROLE_ARRAY)
            continue;
        arrays++;
        named_so |= sd_ends_in_component(key->text, "weight") || sd_text_ends(key->text, "_w");
    }
    return named_so && 2 * arrays > count;
}

static sd_status adopt(sd_checkpoint *checkpoint, sd_budget *budget, sd_node *array, sd_error *err)
{
    sd_tensor tensor = {.node = array};
    if (sd_spend(budget, sd_weight(sd_view(array)->items[3]), err) != SD_OK)
        return SD_ERR_LIMIT;
    sd_status status = sd_value_load(array, err);
    if (status != SD_OK)
        return status;
    if (!sd_read_array(&tensor, checkpoint, array))
        return sd_fail_memory(err);
    if (!tensor.composite)
        return SD_OK;
    array->tensor = sd_arena_copy(&checkpoint->graph.arena, &tensor, sizeof tensor);
    array->object->view = NULL;
    array->role = SD_ROLE_NONE;
    return array->tensor ? SD_OK : sd_fail_memory(err);
}

sd_status sd_adopt_numpy_weights(sd_checkpoint *checkpoint, sd_error *err)
{
    const sd_node *root = checkpoint->root;
    sd_budget budget = sd_budget_start(checkpoint);
    sd_status status = SD_OK;
    for (size_t m = 0; m <= sd_value_count(root) && status == SD_OK; m++) {
        const sd_node *dict = m ? sd_value_at(root, m - 1) : root;
        status = sd_spend(&budget, sd_weight(sd_members(dict)), err);
        if (status != SD_OK || !is_model(dict, m && names_weights(sd_value_key(root, m - 1))))
            continue;
        for (size_t i = 0; i < sd_value_count(dict) && status == SD_OK; i++) {
            sd_node *value = (sd_node *)sd_value_at(dict, i);
            if (value->role == SD_ROLE_ARRAY)
                status = adopt(checkpoint, &budget, value, err);
        }
    }
    return status;
}
