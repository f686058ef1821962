/* What the page of each kind of result holds. page.js describes the fields. */
#include "compare/pair/diff.h"
#include "page/writer.h"
#include "query/listing.h"

#include <math.h>

/* These two take over what they are given, and give NULL if anything is NULL. */
static json_t *with(json_t *object, const char *name, json_t *value)
{
    if (json_object_set_new(object, name, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *appended(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *count(uint64_t value)
{
    return json_integer((json_int_t)sd_min(value, INT64_MAX));
}

static json_t *described(const sd_value *value)
{
    char text[200];
    return json_string(sd_value_describe(value, text, sizeof text));
}

static json_t *stats_json(const sd_stats *stats)
{
    json_t *bins = json_array();
    for (size_t i = 0; i < SD_HISTOGRAM_BINS; i++)
        bins = appended(bins, count(stats->histogram[i]));
    json_t *concerns = json_array();
    for (unsigned concern = 1; concern <= stats->concerns; concern *= 2) {
        if (stats->concerns & concern)
            concerns = appended(concerns, json_string(sd_concern_text(concern)));
    }
    return json_pack("[oooooo]", number(stats->min), number(stats->max), number(stats->mean),
                     number(stats->std), bins, concerns);
}

static json_t *value_row(const sd_value *value, const sd_stats *stats)
{
    const sd_tensor *tensor = sd_comparable_tensor(value);
    json_t *row = with(json_object(), "what", described(value));
    if (tensor)
        row = with(with(row, "elements", count(tensor->count)), "bytes",
                   count(sd_tensor_size(tensor)));
    return stats ? with(row, "stats", stats_json(stats)) : row;
}

static void add_checkpoint(sd_page *page, const sd_checkpoint *checkpoint)
{
    sd_page_add_input(page, checkpoint->name);
    for (size_t i = 0; sd_checkpoint_unread(checkpoint, i); i++)
        sd_page_add_omission(page, sd_checkpoint_unread(checkpoint, i));
}

sd_status sd_listing_save_page(const sd_listing *listing, const char *path,
                               const sd_page_options *options, sd_error *err)
{
    sd_page page;
    sd_status status = sd_page_start(&page, path, options, err);
    if (status != SD_OK)
        return status;
    add_checkpoint(&page, listing->containers.checkpoint);
    const sd_entry *entry;
    for (size_t i = 0; page.sink.status == SD_OK && (entry = sd_any_entry(listing, i)); i++) {
        if (!entry->expanded)
            sd_page_add_row(&page, entry->path, value_row(entry->value, entry->stats));
    }
    return sd_page_finish(&page, "listing");
}

static json_t *with_difference(json_t *row, const sd_difference *d)
{
    static const char *const states[] = {
        [SD_DIFFERENT_VALUE] = "differs",     [SD_DIFFERENT_SHAPE] = "other shape",
        [SD_DIFFERENT_DTYPE] = "other dtype", [SD_ONLY_IN_A] = "only in A",
        [SD_ONLY_IN_B] = "only in B",         [SD_DIFFERENT_PREFIX] = "other prefix"};
    row = with(row, "state", json_string(d->nonfinite ? "NaN or infinity" : states[d->kind]));
    row = with(with(row, "distance", number(d->rel_l2)), "cosine", number(d->cosine));
    row = with(row, "maxAbs", number(d->max_abs));
    return d->remark ? with(row, "remark", json_string(d->remark)) : row;
}

static json_t *unpaired_row(const sd_difference *d)
{
    if (d->kind == SD_DIFFERENT_PREFIX)
        return with_difference(json_pack("{s:s, s:s}", "what", d->prefix_a, "whatB", d->prefix_b),
                               d);
    json_t *row = with_difference(value_row(d->a ? d->a : d->b, NULL), d);
    return d->a && d->b ? with(row, "whatB", described(d->b)) : row;
}

/* sides has what was measured of A and of B. */
static json_t *pair_row(const sd_tensor_pair *pair, const sd_difference *d,
                        const sd_measured *sides)
{
    json_t *row = value_row(pair->a, sides[0].tensor ? &sides[0].stats : NULL);
    if (sides[1].tensor)
        row = with(row, "statsB", stats_json(&sides[1].stats));
    if (sd_comparable_tensor(pair->a)->dtype != sd_comparable_tensor(pair->b)->dtype)
        row = with(row, "whatB", described(pair->b));
    if (d && !sd_dtype_is(sd_comparable_tensor(pair->a)->dtype, SD_FAMILY_FLOAT))
        row = with(row, "isFloat", json_false());
    return d ? with_difference(row, d)
             : with(row, "state", json_string(pair->changed ? "allowed" : "equal"));
}

static sd_status measure_pairs(sd_measured *sides, const sd_diff *diff, const sd_work_options *work,
                               sd_error *err)
{
    for (size_t i = 0; i < 2 * diff->pairs.count && !diff->summary.by_hash; i++) {
        const sd_tensor_pair *pair = &diff->pairs.items[i / 2];
        const sd_tensor *tensor = sd_comparable_tensor(i % 2 ? pair->b : pair->a);
        if (sd_tensor_has_numbers(tensor) && !pair->damaged[i % 2] && (i % 2 == 0 || pair->changed))
            sides[i] = (sd_measured){.tensor = tensor, .path = pair->path};
    }
    return sd_measure(sides, 2 * diff->pairs.count, work, err);
}

/* Differences are sorted, but the tree follows the file. So each pair looks up its own. */
static bool add_diff_rows(sd_page *page, const sd_diff *diff, const sd_measured *sides)
{
    const sd_difference *all = diff->differences.items;
    sd_map by_value = {0};
    bool *added = calloc(diff->differences.count + 1, sizeof *added);
    bool ok = added;
    for (size_t i = 0; i < diff->differences.count && ok; i++) {
        sd_text key = {(const char *)&all[i].path, sizeof all[i].path};
        ok = all[i].kind != SD_DIFFERENT_VALUE || sd_map_put(&by_value, key, i);
    }
    for (size_t i = 0; i < diff->pairs.count && ok; i++) {
        const sd_tensor_pair *pair = &diff->pairs.items[i];
        size_t at = sd_map_get(&by_value, (sd_text){(const char *)&pair->path, sizeof pair->path});
        added[sd_min(at, diff->differences.count)] = true;
        sd_page_add_row(page, pair->path, pair_row(pair, sd_diff_at(diff, at), &sides[2 * i]));
    }
    for (size_t i = 0; i < diff->differences.count && ok; i++) {
        if (!added[i])
            sd_page_add_row(page, all[i].path, unpaired_row(&all[i]));
    }
    sd_map_free(&by_value);
    free(added);
    return ok;
}

sd_status sd_diff_save_page(const sd_diff *diff, const char *path, const sd_page_options *options,
                            sd_error *err)
{
    sd_page page;
    sd_status status = sd_page_start(&page, path, options, err);
    if (status != SD_OK)
        return status;
    sd_measured *sides = calloc(2 * diff->pairs.count + 1, sizeof *sides);
    status = sides ? measure_pairs(sides, diff, page.options.work, err) : sd_fail_memory(err);
    for (size_t side = 0; side < 2; side++) {
        const sd_checkpoint *checkpoint = diff->summary.by_hash
                                              ? diff->outlines[side].original.checkpoint
                                              : diff->containers[side]->checkpoint;
        status = sd_unless_changed(checkpoint, status, err);
        add_checkpoint(&page, checkpoint);
    }
    for (size_t i = 0; i < diff->not_checked.count; i++)
        sd_page_add_omission(&page, &diff->not_checked.items[i]);
    if (status == SD_OK && !add_diff_rows(&page, diff, sides))
        status = sd_fail_memory(err);
    sd_sink_fail(&page.sink, status);
    free(sides);
    return sd_page_finish(&page, "diff");
}

static json_t *dispute_row(const sd_census *census, size_t index)
{
    const sd_dispute *dispute = sd_census_at(census, index);
    size_t inputs = sd_census_summarize(census)->inputs;
    json_t *bounds = json_array();
    bool in_run = false;
    for (size_t input = 0; input <= inputs && !dispute->is_tie; input++) {
        size_t side = input < inputs ? sd_census_side_of(census, index, input) : 0;
        if (in_run != (side != 0 && side != SIZE_MAX)) {
            in_run = !in_run;
            bounds = appended(bounds, count(input));
        }
    }
    const char *what = sd_census_side(census, index, 0)->description;
    return json_pack("{s:s, s:b, s:o, s:o}", "what", what ? what : "absent", "isTie",
                     dispute->is_tie, "sides", count(dispute->sides), "outvoted", bounds);
}

sd_status sd_census_save_page(const sd_census *census, const char *path,
                              const sd_page_options *options, sd_error *err)
{
    sd_page page;
    sd_status status = sd_page_start(&page, path, options, err);
    if (status != SD_OK)
        return status;
    for (size_t i = 0; i < sd_census_summarize(census)->inputs; i++)
        sd_page_add_input(&page, "");
    for (size_t i = 0; sd_census_not_checked(census, i); i++)
        sd_page_add_omission(&page, sd_census_not_checked(census, i));
    for (size_t i = 0; i < sd_census_count(census) && page.sink.status == SD_OK; i++)
        sd_page_add_row(&page, sd_census_at(census, i)->path, dispute_row(census, i));
    return sd_page_finish(&page, "census");
}
