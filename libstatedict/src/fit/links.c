#include "fit/links.h"

/* A BatchNorm may have a Linear's number on the other side, and its bias is not that layer's. */
static bool is_other_layer(const sd_module *m)
{
    sd_text path = sd_module_path(m);
    const sd_module_member *other = m->partner->weight;
    return path.size > 0 && sd_is_digit(path.data[path.size - 1]) && m->weight && other &&
           (m->weight->slot->rank == 1) != (other->slot->rank == 1);
}

static void add_module(sd_links *links, const sd_module *m, const sd_module_member **counterparts)
{
    const sd_needs *needs = links->pairing->sides[SD_TARGET].slots;
    if (sd_is_matched(m))
        sd_match_members(counterparts, m, m->partner);
    for (size_t i = 0; i < m->count; i++) {
        sd_key_link link = {&m->members[i], m, .target = sd_is_matched(m) ? counterparts[i] : NULL};
        if (link.target && link.member != m->weight && is_other_layer(m))
            link.target = NULL;
        link.loads = link.target && sd_slot_accepts(link.target->slot, link.member->slot);
        if (link.loads)
            links->is_filled[link.target->slot - needs->slots.items] = true;
        links->loaded += link.loads;
        links->has_transposed |= sd_link_is_transposed(&link);
        links->items[links->count++] = link;
    }
}

typedef struct layers {
    sd_id signature; /* by family: that of its first module */
    bool repeats;    /* by series, like the next: a family has several modules */
    bool varies;     /* and they differ in shape */
} layers;

/* Equal blocks that one side counts from 1 and the other from 0 might also run the other way. */
static bool mark_renumbered(sd_links *links)
{
    const sd_module_tree *sources = &links->pairing->sides[SD_SOURCE];
    layers *known = calloc(links->pairing->ids.count + 1, sizeof *known);
    if (!known)
        return false;
    for (size_t i = 0; i < sources->modules.count; i++) {
        const sd_module *m = &sources->modules.items[i];
        sd_id *first = &known[m->family].signature;
        known[m->series].repeats |= *first != 0;
        known[m->series].varies |= *first && *first != m->signature;
        *first = *first ? *first : m->signature;
    }
    for (sd_key_link *link = links->items; link < links->items + links->count; link++) {
        const sd_module *m = link->module;
        link->is_renumbered = link->loads && m->reason > SD_BY_NAME && !links->pairing->by_order &&
                              known[m->series].repeats && !known[m->series].varies &&
                              !sd_text_equal(sd_first_number(sd_module_path(m)),
                                             sd_first_number(sd_module_path(m->partner)));
    }
    free(known);
    return true;
}

bool sd_find_links(sd_links *links, const sd_pairing *pairing)
{
    const sd_module_tree *sources = &pairing->sides[SD_SOURCE];
    size_t count = sources->slots->slots.count;
    const sd_module_member **counterparts = calloc(count + 1, sizeof *counterparts);
    *links = (sd_links){pairing, calloc(count + 1, sizeof *links->items),
                        .is_filled =
                            calloc(pairing->sides[SD_TARGET].slots->slots.count + 1, sizeof(bool))};
    bool ok = !pairing->out_of_memory && counterparts && links->items && links->is_filled;
    for (size_t i = 0; i < sources->modules.count && ok; i++)
        add_module(links, &sources->modules.items[i], counterparts);
    free(counterparts);
    return ok && mark_renumbered(links);
}

void sd_links_free(sd_links *links)
{
    free(links->items);
    free(links->is_filled);
}

bool sd_link_is_kept(const sd_links *links, const sd_key_link *link)
{
    return link->loads ||
           (!link->target &&
            sd_may_be_unlisted(links->pairing->sides[SD_TARGET].slots, link->member->slot));
}

bool sd_link_is_transposed(const sd_key_link *link)
{
    const sd_module *m = link->module;
    if (m->reason != SD_BY_FUSION)
        return link->target && sd_slot_is_transposed(link->target->slot, link->member->slot);
    return link->member == m->weight && m->partner->next_part &&
           m->weight->slot->shape[1] != m->partner->weight->slot->shape[1];
}

bool sd_link_may_be_transposed(const sd_links *links, const sd_key_link *link)
{
    const sd_slot *slot = link->member->slot;
    return links->has_transposed && link->loads && slot->rank == 2 &&
           slot->shape[0] == slot->shape[1] && sd_has_digits(slot->key);
}

const sd_module_member *sd_like_member(const sd_module *module, const sd_module_member *member)
{
    if (member->kind == SD_MEMBER_WEIGHT)
        return module->weight;
    return sd_text_is(member->part, "bias") ? module->bias : NULL;
}
