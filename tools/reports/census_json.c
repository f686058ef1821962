#include "common/json.h"
#include "reports/census.h"
#include "reports/diff.h"

static json_t *empty_lists(size_t count)
{
    json_t *lists = must(json_array());
    for (size_t i = 0; i < count; i++)
        json_append(lists, json_array());
    return lists;
}

static json_t *dispute_as_json(const sd_census *census, size_t index)
{
    const sd_dispute *dispute = sd_census_at(census, index);
    json_t *members = empty_lists(dispute->sides);
    json_t *outliers = must(json_array());
    for (size_t input = 0; input < sd_census_summarize(census)->inputs; input++) {
        size_t side = sd_census_side_of(census, index, input);
        if (side != SIZE_MAX)
            json_append(json_array_get(members, side), json_count(input));
        if (is_outvoted(dispute, side))
            json_append(outliers, json_count(input));
    }
    json_t *sides = must(json_array());
    for (size_t side = 0; side < dispute->sides; side++)
        json_append(sides,
                    json_pack("{s:O, s:o}", "inputs", json_array_get(members, side), "description",
                              json_text(sd_census_side(census, index, side)->description)));
    json_decref(members);
    json_t *item = must(json_object());
    json_set(item, "path", json_path(dispute->path));
    json_set(item, "kind", json_text(difference_kind_name(sd_census_side(census, index, 0)->kind)));
    if (dispute->keys > 0)
        json_set(item, "count", json_count(dispute->keys));
    json_set(item, "tie", json_boolean(dispute->is_tie));
    json_set(item, "outliers", outliers);
    json_set(item, "sides", sides);
    return item;
}

void census_as_json(const sd_census *census, const char *const *names, size_t not_checked)
{
    const sd_census_summary *summary = sd_census_summarize(census);
    json_t *outliers = must(json_array());
    json_t *groups = empty_lists(summary->groups);
    for (size_t input = 0; input < summary->inputs; input++) {
        json_append(json_array_get(groups, sd_census_group(census, input)), json_count(input));
        if (sd_census_is_outlier(census, input))
            json_append(outliers, json_count(input));
    }
    json_field("equal", json_boolean(sd_census_count(census) == 0));
    json_field("verdict", json_text(census_verdict_text(census, not_checked)));
    json_field("outliers", outliers);
    json_field("tie", json_boolean(summary->ties > 0));
    json_field("groups", groups);
    json_field("tensors_compared", json_count(summary->tensors));
    json_field("tensors_only", json_boolean(summary->tensors_only));
    json_list("inputs");
    for (size_t input = 0; input < summary->inputs; input++)
        json_item(json_text(names[input]));
    json_list("differences");
    for (size_t i = 0; i < sd_census_count(census); i++)
        json_item(dispute_as_json(census, i));
}
