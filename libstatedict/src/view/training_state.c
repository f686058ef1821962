#include "view/training_state.h"

#include "torch/calls.h"

#include <strings.h>

/* Takes the text before the first separator, and that separator, off the front of *rest. */
static sd_text next_word(sd_text *rest, char separator)
{
    const char *end = memchr(rest->data, separator, rest->size);
    sd_text word = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = sd_text_from(*rest, word.size + (end != NULL));
    return word;
}

bool sd_is_optimizer(const sd_node *node)
{
    return sd_members(sd_value_find(node, "state")) &&
           (sd_members(sd_value_find(node, "param_groups")) || sd_value_find(node, "hypers"));
}

/* "opt" is also the name of a model. */
static bool names_optimizer(sd_text name)
{
    bool found = false;
    while (name.size > 0) {
        sd_text word = next_word(&name, '_');
        if (SD_WORD_IS_AMONG(word, "model", "models", "net"))
            return false;
        found |= SD_WORD_IS_AMONG(word, "optimizer", "optimizers", "optim", "optims");
    }
    return found;
}

static bool is_flat_optimizer_key(sd_text key)
{
    bool inside = false;
    while (key.size > 0) {
        sd_text part = next_word(&key, '.');
        if (inside && SD_WORD_IS_AMONG(part, "state", "param_groups", "distributed", "exp_avg",
                                       "exp_avg_sq", "momentum_buffer", "fp32_param", "step"))
            return true;
        inside |= names_optimizer(part);
    }
    return false;
}

bool sd_is_optimizer_entry(const sd_node *key, const sd_node *value)
{
    bool may_be_named = sd_is_string(key) && strcasestr(key->text.data, "optim");
    if (may_be_named && is_flat_optimizer_key(key->text))
        return true;
    if (!sd_members(value) || value->role == SD_ROLE_MODULE || sd_value_subclass(value))
        return false;
    /* DeepSpeed keeps these copies for its merge, as it does the optimizer's own. */
    if (sd_is_text(key, "frozen_param_fragments"))
        return true;
    /* A learned optimizer is a model, whose state dict has _metadata. */
    return sd_is_optimizer(value) ||
           (may_be_named && names_optimizer(key->text) && !sd_attribute(value, "_metadata"));
}

bool sd_names_auxiliary_state(const sd_node *key)
{
    static const char *const words[] = {"callback", "sched",      "rng",        "random",
                                        "scaler",   "dataloader", "train_state"};
    for (size_t i = 0; sd_is_string(key) && i < SD_COUNT_OF(words); i++) {
        if (strcasestr(key->text.data, words[i]))
            return true;
    }
    return false;
}

bool sd_names_other_weights(const sd_node *key)
{
    sd_text name = sd_is_string(key) ? key->text : sd_text_of("");
    bool found = false;
    while (name.size > 0) {
        sd_text word = next_word(&name, '_');
        if (SD_WORD_IS_AMONG(word, "loss", "losses", "history", "config"))
            return false;
        found |=
            SD_WORD_IS_AMONG(word, "ema", "shadow", "swa", "lora", "loras", "adapter", "adapters");
    }
    return found;
}

bool sd_is_rng_state(const sd_node *key, const sd_tensor *tensor)
{
    enum { CPU_GENERATOR_SIZE = 5056 };
    if (!tensor || tensor->dtype != SD_UINT8 || tensor->rank != 1 || !sd_is_string(key) ||
        memchr(key->text.data, '.', key->text.size))
        return false;
    return tensor->count == CPU_GENERATOR_SIZE || sd_names_auxiliary_state(key) ||
           SD_WORD_IS_AMONG(key->text, "cpu", "cuda", "xla", "npu", "mps", "xpu");
}

/* A value, or the class that newer releases save beside the graphs. */
static bool is_of_graph_library(const sd_node *node)
{
    const sd_node *class = sd_is(node, SD_NODE_GLOBAL) ? node : sd_class_of(node);
    return sd_is(class, SD_NODE_GLOBAL) &&
           sd_text_starts(*class->module, sd_text_of("torch_geometric.data"));
}

static bool is_graph(const sd_node *node)
{
    const sd_tensor *edges = sd_node_tensor(sd_value_find(node, "edge_index"));
    if (!edges || node->role == SD_ROLE_MODULE || sd_attribute(node, "_metadata"))
        return is_of_graph_library(node);
    /* A model may keep its graph as a buffer. */
    for (size_t i = 0; i < sd_value_count(node); i++) {
        const sd_node *key = sd_value_key(node, i);
        if (sd_is_string(key) && sd_ends_in_component(key->text, "weight"))
            return false;
    }
    return true;
}

bool sd_is_graph_data(const sd_node *container)
{
    /* A data set is (graphs, slices) or (graphs, slices, class). */
    if (sd_is(container, SD_NODE_TUPLE))
        return is_of_graph_library(sd_item(container, 0)) ||
               is_of_graph_library(sd_item(container, 2));
    return is_graph(container);
}
