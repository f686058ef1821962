/* Pairs the modules once for each reading that is shown, and spells each pairing as rules. */
#include "fit/infer/steps.h"
#include "fit/rules/spelling.h"
#include "view/model.h"

enum { MOST_READINGS = 4, MOST_TRIED = 12 };

struct sd_readings {
    sd_rules *rules[MOST_READINGS];
    size_t count;
    uint64_t total;
    sd_error obstacle;
    sd_remarks remarks;
    sd_buffer draft;
};

typedef struct finder {
    sd_readings *readings;
    const sd_checkpoint *checkpoint;
    sd_readings_options options;
    sd_pairing pairing;
    size_t best; /* how many tensors the readings so far would load */
} finder;

/* The rules would drop weights that no rename could have saved. */
static bool is_only_a_part(const sd_needs *values, const sd_needs *needs)
{
    bool takes_slices = false;
    for (size_t i = 0; i < needs->slots.count; i++)
        takes_slices |= needs->slots.items[i].is_slice;
    bool has_slices = false;
    for (size_t i = 0; i < values->slots.count; i++) {
        if (values->slots.items[i].is_placeholder)
            return true;
        has_slices |= values->slots.items[i].is_slice;
    }
    return has_slices != takes_slices;
}

static bool is_useful(const sd_links *links)
{
    for (size_t i = 0; i < links->count; i++) {
        if (!links->items[i].loads && sd_is_flat_parameter(links->items[i].member->slot))
            return false;
    }
    return links->loaded > 0 || links->count + links->pairing->sides[SD_TARGET].modules.count == 0;
}

static bool pairs_any(const sd_links *links)
{
    for (size_t i = 0; i < links->count; i++) {
        if (links->items[i].module->partner)
            return true;
    }
    return false;
}

static sd_status describe(finder *f, const sd_links *links, sd_error *err)
{
    sd_readings *readings = f->readings;
    bool has_optimizer;
    sd_status status = sd_has_optimizer(&has_optimizer, f->checkpoint, err);
    if (status != SD_OK || sd_find_obstacle(&readings->obstacle, links, f->checkpoint->name))
        return status;
    if (f->options.draft && pairs_any(links)) {
        sd_write_draft(&readings->draft, links);
        sd_buffer_add(&readings->draft, "", 1);
    }
    return !readings->draft.failed && sd_find_remarks(&readings->remarks, links, has_optimizer)
               ? SD_OK
               : sd_fail_memory(err);
}

/* A choice that leaves tensors over, which another one places, is known to be wrong. */
static sd_status add_reading(finder *f, const sd_links *links, bool is_last, sd_error *err)
{
    sd_readings *readings = f->readings;
    if (links->loaded < f->best || !is_useful(links) || sd_find_obstacle(NULL, links, "")) {
        readings->total--;
        return SD_OK;
    }
    for (; links->loaded > f->best && readings->count > 0; readings->total--)
        sd_rules_free(readings->rules[--readings->count]);
    f->best = links->loaded;
    if (is_last)
        sd_pairing_end_search(&f->pairing);
    return sd_spell_rules(&readings->rules[readings->count++], links, f->checkpoint->name, err);
}

static sd_status find_readings(finder *f, sd_error *err)
{
    sd_readings *readings = f->readings;
    sd_status status = SD_OK;
    uint64_t all = 1;
    for (uint64_t i = 0; i < sd_min(all, MOST_TRIED) && readings->count < MOST_READINGS &&
                         status == SD_OK && readings->obstacle.status == SD_OK;
         i++) {
        sd_links links;
        sd_find_pairs(&f->pairing, i);
        status = sd_find_links(&links, &f->pairing) ? SD_OK : sd_fail_memory(err);
        if (status == SD_OK && i == 0) {
            all = readings->total = f->pairing.readings;
            status = describe(f, &links, err);
        }
        if (status == SD_OK)
            status = add_reading(f, &links, i + 1 == all, err);
        sd_links_free(&links);
    }
    /* One that is shown among many must not pass for the only one. */
    if (readings->count == 1 && readings->total > 1)
        sd_rules_free(readings->rules[--readings->count]);
    if (readings->count == 0)
        readings->total = 0;
    return status;
}

sd_status sd_readings_find(sd_readings **out, const sd_checkpoint *checkpoint,
                           const char *selection, const sd_needs *needs,
                           const sd_readings_options *options, sd_error *err)
{
    finder f = {.checkpoint = checkpoint};
    sd_needs *values = NULL;
    *out = NULL;
    sd_status status = sd_options_take(&f.options, sizeof f.options, options, err);
    if (status == SD_OK)
        status = sd_needs_borrow(&values, checkpoint, selection, err);
    if (status != SD_OK)
        return status;
    f.readings = calloc(1, sizeof *f.readings);
    sd_pairing_start(&f.pairing, values, needs);
    f.pairing.by_order = f.options.by_order;
    if (!f.readings || f.pairing.out_of_memory)
        status = sd_fail_memory(err);
    else if (!is_only_a_part(values, needs))
        status = find_readings(&f, err);
    if (status == SD_OK)
        *out = f.readings;
    else
        sd_readings_free(f.readings);
    sd_pairing_free(&f.pairing);
    sd_needs_free(values);
    return status;
}

sd_status sd_readings_new(sd_readings **out, const sd_checkpoint *checkpoint, const char *selection,
                          const sd_needs *needs, sd_error *err)
{
    return sd_readings_find(out, checkpoint, selection, needs, NULL, err);
}

void sd_readings_free(sd_readings *readings)
{
    if (!readings)
        return;
    for (size_t i = 0; i < readings->count; i++)
        sd_rules_free(readings->rules[i]);
    free(readings->remarks.list.items);
    sd_arena_free(&readings->remarks.arena);
    sd_buffer_free(&readings->draft);
    free(readings);
}

size_t sd_readings_count(const sd_readings *readings)
{
    return readings ? readings->count : 0;
}

uint64_t sd_readings_total(const sd_readings *readings)
{
    return readings ? readings->total : 0;
}

const sd_rules *sd_readings_at(const sd_readings *readings, size_t index)
{
    return readings && index < readings->count ? readings->rules[index] : NULL;
}

const sd_error *sd_readings_obstacle(const sd_readings *readings)
{
    return readings && readings->obstacle.status != SD_OK ? &readings->obstacle : NULL;
}

const sd_remark *sd_readings_remark(const sd_readings *readings, size_t index)
{
    return readings && index < readings->remarks.list.count ? &readings->remarks.list.items[index]
                                                            : NULL;
}

const char *sd_readings_draft(const sd_readings *readings)
{
    return readings ? (const char *)readings->draft.data : NULL;
}
