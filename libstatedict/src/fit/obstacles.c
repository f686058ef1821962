/* A weight that is kept must keep the tensors that give it its meaning. */
#include "fit/links.h"
#include "numeric/dtype.h"

static bool is_quantized(const sd_slot *weight)
{
    return weight->dtype && (sd_dtype_size(weight->dtype) == 1 ||
                             sd_dtype_describe(weight->dtype)->family != SD_FAMILY_FLOAT);
}

/* A head of another size goes whole, with all that belongs to it. */
static bool is_needed(const sd_module *m)
{
    if (!m->weight || !sd_is_matched(m))
        return m->weight && m->partner;
    const sd_slot *own = m->weight->slot;
    const sd_slot *wanted = m->partner->weight ? m->partner->weight->slot : NULL;
    return wanted && (sd_slot_accepts(wanted, own) || sd_slot_is_transposed(wanted, own) ||
                      is_quantized(own));
}

/* Some libraries keep a layer's factors beside it, and not within it. */
static bool has_paired_neighbour(const sd_module_tree *tree, const sd_module *m)
{
    enum { NEAREST = 16 };
    size_t parent = tree->branches.items[m->branch].parent;
    const sd_module_branch *around = &tree->branches.items[parent == SD_ABSENT ? 0 : parent];
    size_t index = (size_t)(m - tree->modules.items);
    for (size_t i = sd_max(around->first, index - sd_min(index, NEAREST));
         i < sd_min(around->end, index + NEAREST); i++) {
        if (tree->modules.items[i].partner && tree->modules.items[i].weight)
            return true;
    }
    return false;
}

static bool is_norm_or_scale(const sd_key_link *link)
{
    static const char *const words[] = {"norm", "Norm", "gamma", "lambda", "scale", "ln"};
    const sd_slot *slot = link->member->slot;
    sd_text name = sd_module_name(link->module);
    bool is_named = false;
    for (size_t i = 0; i < SD_COUNT_OF(words); i++)
        is_named |= memmem(name.data, name.size, words[i], strlen(words[i])) != NULL;
    return is_named && link->member == link->module->weight && slot->rank > 0 &&
           slot->elements == (uint64_t)slot->shape[0];
}

/* A norm or a layer scale that is all that its layer loses is no branch of its own. */
static bool leaves_kept_layer(const sd_module_tree *tree, const sd_module *m)
{
    enum { LARGEST_LAYER = 256 };
    const sd_module_branch *layer = NULL;
    for (size_t b = tree->branches.items[m->branch].parent;
         b != SD_ABSENT && sd_has_digits(tree->branches.items[b].path);
         b = tree->branches.items[b].parent) {
        const sd_module_branch *around = &tree->branches.items[b];
        bool has_kept = false;
        for (size_t i = around->first; i < sd_min(around->end, around->first + LARGEST_LAYER);
             i++) {
            const sd_module *other = &tree->modules.items[i];
            if (!other->partner && other->is_layer && other->weight &&
                other->weight->slot->rank > 1)
                return false;
            has_kept |= other->partner != NULL;
        }
        layer = has_kept ? around : layer;
    }
    return layer != NULL;
}

static const sd_key_link *find_lost_norm(const sd_links *links)
{
    const sd_pairing *p = links->pairing;
    for (size_t i = 0; i < p->sides[SD_TARGET].modules.count; i++) {
        /* The result is known not to fit, and the norm may be one that it lacks. */
        if (!p->sides[SD_TARGET].modules.items[i].partner)
            return NULL;
    }
    for (const sd_key_link *link = links->items; link < links->items + links->count; link++) {
        if (!link->module->partner && is_norm_or_scale(link) &&
            leaves_kept_layer(&p->sides[SD_SOURCE], link->module))
            return link;
    }
    return NULL;
}

static bool has_part(const sd_module *m, const char *ending)
{
    for (size_t i = 0; i < m->count; i++) {
        if (sd_text_ends(m->members[i].part, ending))
            return true;
    }
    return false;
}

static const char *describe_form(const sd_key_link *link)
{
    const sd_module *m = link->module;
    if (link->member->kind == SD_MEMBER_ADAPTER)
        return strstr(link->member->slot->key.data, "lora") ? "an unmerged LoRA adapter" : NULL;
    if (has_part(m, "_u"))
        return "weights under spectral norm";
    if (has_part(m, "weight_g"))
        return "weights under weight norm";
    if (has_part(m, "mask"))
        return "pruned weights with their masks";
    sd_dtype dtype = m->weight->slot->dtype;
    return dtype && sd_dtype_size(dtype) == 1 && sd_dtype_describe(dtype)->family == SD_FAMILY_FLOAT
               ? "float8 weights with their scales"
               : NULL;
}

static void explain(sd_error *err, const sd_key_link *link, const char *file)
{
    const sd_module *m = link->module;
    const char *key = link->member->slot->key.data;
    const char *form = link->member->kind <= SD_MEMBER_BIAS ? NULL : describe_form(link);
    if (form) {
        sd_error_fill_cause(err, SD_CAUSE_NEEDS_FOLDING,
                            "%s: it holds %s, such as '%s', which the model lacks; no rename gives "
                            "the weights that were trained",
                            file, form, key);
    } else if (m->weight && is_quantized(m->weight->slot) && link->member->kind != SD_MEMBER_BIAS) {
        sd_error_fill_cause(err, SD_CAUSE_NEEDED_TENSOR,
                            "%s: it holds quantized weights, which mean nothing without tensors "
                            "such as '%s', and the model lacks those",
                            file, key);
        sd_advise(err, "Dequantize it with the library that wrote it.");
    } else {
        sd_error_fill_cause(err, SD_CAUSE_NEEDED_TENSOR,
                            "%s: the model has no place for '%s', and its layer would compute "
                            "something else without it",
                            file, key);
    }
}

bool sd_find_obstacle(sd_error *err, const sd_links *links, const char *file)
{
    const sd_key_link *found = NULL;
    for (const sd_key_link *link = links->items; link < links->items + links->count; link++) {
        const sd_module *m = link->module;
        sd_member_kind kind = link->member->kind;
        if (link->loads || link->member == m->weight || kind == SD_MEMBER_FURTHER ||
            kind == SD_MEMBER_OPTIONAL || !sd_slot_has_shape(link->member->slot) ||
            (kind == SD_MEMBER_BIAS && (m->reason == SD_BY_FUSION || link->target)))
            continue;
        if (kind == SD_MEMBER_ADAPTER && !m->weight && links->loaded == 0) {
            sd_error_fill_cause(err, SD_CAUSE_LONE_ADAPTER,
                                "%s: it is an adapter, with '%s' but no weight for it", file,
                                link->member->slot->key.data);
            return true;
        }
        bool is_beside = kind == SD_MEMBER_ADAPTER && !m->weight &&
                         has_paired_neighbour(&links->pairing->sides[SD_SOURCE], m);
        if ((is_beside || is_needed(m)) && (!found || found->member->kind < kind))
            found = link;
    }
    found = found ? found : find_lost_norm(links);
    if (found)
        explain(err, found, file);
    return found != NULL;
}
