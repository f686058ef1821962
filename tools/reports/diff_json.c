#include "common/json.h"
#include "reports/diff.h"

static json_t *side_as_json(const sd_value *value)
{
    const sd_tensor *tensor = sd_value_tensor(value);
    const sd_subclass *stated = sd_value_subclass(value);
    if (stated)
        return json_pack("{s:s, s:o, s:o}", "dtype", sd_dtype_name(stated->dtype), "shape",
                         json_sizes(stated->rank, stated->shape), "subclass",
                         json_text(stated->class_name));
    if (!tensor)
        return json_value(value);
    return json_pack("{s:s, s:o}", "dtype", sd_dtype_name(sd_tensor_dtype(tensor)), "shape",
                     json_shape(tensor));
}

static json_t *position_as_json(const sd_tensor *tensor, uint64_t index)
{
    int64_t position[SD_MAX_RANK];
    position_of(position, tensor, index);
    return json_sizes(sd_tensor_rank(tensor), position);
}

static void add_measures(json_t *item, const sd_difference *d, bool by_hash)
{
    static const char *const measures[] = {"count",       "max_abs", "max_rel",
                                           "first_index", "rel_l2",  "cosine"};
    if (by_hash) {
        for (size_t i = 0; i < COUNT_OF(measures); i++)
            json_set(item, measures[i], json_null());
        return;
    }
    json_set(item, "count", json_count(d->count));
    json_set(item, "max_abs", json_number(d->max_abs));
    json_set(item, "max_rel", json_number(d->max_rel));
    json_set(item, "first_index", json_count(d->first_index));
    if (sd_value_tensor(d->a) && sd_value_tensor(d->b)) {
        json_set(item, "first_position", position_as_json(sd_value_tensor(d->a), d->first_index));
        json_set(item, "rel_l2", json_number(d->rel_l2));
        json_set(item, "cosine", json_number(d->cosine));
    }
    if (d->nonfinite > 0)
        json_set(item, "nonfinite", json_count(d->nonfinite));
}

const char *difference_kind_name(sd_difference_kind kind)
{
    static const char *const kinds[] = {
        [SD_DIFFERENT_VALUE] = "value", [SD_DIFFERENT_SHAPE] = "shape",
        [SD_DIFFERENT_DTYPE] = "dtype", [SD_ONLY_IN_A] = "missing",
        [SD_ONLY_IN_B] = "unexpected",  [SD_DIFFERENT_PREFIX] = "prefix"};
    return kinds[kind];
}

static json_t *difference_as_json(const sd_difference *d, bool by_hash)
{
    json_t *item = must(json_object());
    json_set(item, "path", json_path(d->path));
    json_set(item, "kind", json_text(difference_kind_name(d->kind)));
    if (d->kind == SD_DIFFERENT_PREFIX) {
        json_set(item, "count", json_count(d->count));
        json_set(item, "a", json_text(d->prefix_a));
        json_set(item, "b", json_text(d->prefix_b));
        return item;
    }
    if (d->kind == SD_DIFFERENT_VALUE)
        add_measures(item, d, by_hash);
    if (d->a)
        json_set(item, "a", side_as_json(d->a));
    if (d->b)
        json_set(item, "b", side_as_json(d->b));
    if (d->remark)
        json_set(item, "remark", json_text(d->remark));
    return item;
}

void diff_as_json(const sd_diff *diff, size_t not_checked)
{
    const sd_diff_summary *summary = sd_diff_summarize(diff);
    json_field("equal", json_boolean(sd_diff_count(diff) == 0));
    json_field("verdict", json_text(diff_verdict_text(diff, not_checked)));
    json_field("tensors_compared", json_count(summary->tensors));
    json_field("tensors_only", json_boolean(summary->by_hash));
    json_list("differences");
    for (size_t i = 0; i < sd_diff_count(diff); i++)
        json_item(difference_as_json(sd_diff_at(diff, i), summary->by_hash));
    const sd_layer *layer;
    json_list("layers");
    for (size_t i = 0; (layer = sd_diff_layer(diff, i)); i++)
        json_item(json_pack("{s:o, s:o, s:o, s:o}", "name", json_text(layer->name), "tensors",
                            json_count(layer->tensors), "changed",
                            json_count(layer->changed_tensors), "rel_l2",
                            json_number(layer->rel_l2)));
    json_list("unchanged");
    for (size_t i = 0; (layer = sd_diff_unchanged(diff, i)); i++)
        json_item(json_pack("{s:o, s:o}", "name", json_text(layer->name), "tensors",
                            json_count(layer->tensors)));
}
