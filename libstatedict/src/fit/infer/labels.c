/* The ways to tell apart modules of one signature. */
#include "fit/infer/groups.h"
#include "fit/infer/terms.h"

#define SEVERAL UINT32_MAX

static void learn(sd_labels *labels, sd_id source, sd_id target)
{
    sd_id ids[] = {source, target};
    for (size_t side = 0; side < 2; side++) {
        sd_id *known = &labels->learned[side][ids[side]];
        *known = *known && *known != ids[!side] ? SEVERAL : ids[!side];
    }
}

/* A path without numbers is its own family and role, and teaches nothing of any other. */
void sd_learn_from_pairs(sd_labels *labels)
{
    sd_pairing *p = labels->p;
    const sd_module_tree *sources = &p->sides[SD_SOURCE];
    for (size_t side = 0; side < 2; side++)
        labels->learned[side] = sd_pairing_alloc(p, labels->arena, p->ids.count, sizeof(sd_id));
    for (size_t i = 0; i < sources->modules.count && !p->out_of_memory; i++) {
        const sd_module *m = &sources->modules.items[i];
        if (!sd_is_matched(m))
            continue;
        learn(labels, m->family, m->partner->family);
        if (m->role != m->family && m->partner->role != m->partner->family)
            learn(labels, m->role, m->partner->role);
    }
}

static void label_as_learned(sd_labels *labels, const sd_group *group, bool by_role)
{
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < group->count[side]; i++) {
            sd_id own = by_role ? group->modules[side][i]->role : group->modules[side][i]->family;
            sd_id other = labels->learned[side][own];
            if (other && other != SEVERAL && labels->learned[!side][other] == own)
                labels->of[side][i] = side == SD_SOURCE ? own : other;
        }
    }
}

void sd_label_by_family(sd_labels *labels, const sd_group *group)
{
    label_as_learned(labels, group, false);
}

void sd_label_by_role(sd_labels *labels, const sd_group *group)
{
    label_as_learned(labels, group, true);
}

/* Whether every module has a label, each label is equally frequent on both sides, and there are
 * several. Less than that misleads: attention_norm is not post_attention_layernorm. */
static bool settles_all(sd_labels *labels, const sd_group *group, size_t label_count)
{
    int64_t *balance = sd_pairing_alloc(labels->p, labels->arena, label_count, sizeof *balance);
    bool settles = balance && label_count > 1;
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < group->count[side] && settles; i++) {
            settles = labels->of[side][i] != 0;
            balance[labels->of[side][i]] += side ? 1 : -1;
        }
    }
    for (size_t i = 1; i <= label_count && settles; i++)
        settles = balance[i] == 0;
    return settles;
}

/* A name that only gives the type, such as "norm", counts only if the names settle all. */
void sd_label_by_name(sd_labels *labels, const sd_group *group)
{
    sd_map names = {0};
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < group->count[side]; i++) {
            sd_text name = sd_module_name(group->modules[side][i]);
            labels->of[side][i] =
                sd_number_in(labels->p, &names, labels->arena, name.data, name.size);
        }
    }
    bool settles = settles_all(labels, group, names.count);
    for (size_t side = 0; side < 2 && !settles; side++) {
        for (size_t i = 0; i < group->count[side]; i++) {
            sd_terms terms;
            sd_find_terms(&terms, sd_module_name(group->modules[side][i]));
            labels->of[side][i] = terms.count > 0 && names.count > 1 ? labels->of[side][i] : 0;
        }
    }
    sd_map_free(&names);
}

enum { TERM_BITS = 64 };

/* The terms of a module, as a bit for each of the group's first ones. */
static uint64_t bits_of_terms(sd_labels *labels, sd_map *bits, const sd_module *m)
{
    sd_terms terms;
    uint64_t set = 0;
    sd_find_terms(&terms, sd_module_path(m));
    for (size_t i = 0; i < terms.count; i++) {
        sd_id id =
            sd_number_in(labels->p, bits, labels->arena, terms.items[i], strlen(terms.items[i]));
        set |= id > 0 && id <= TERM_BITS ? UINT64_C(1) << (id - 1) : 0;
    }
    return set;
}

/* Models without a decoder put "encoder" in different places, so it proves nothing. */
static uint64_t bits_of_meanings(const sd_module *m)
{
    sd_terms terms;
    sd_find_terms(&terms, sd_module_path(m));
    return terms.meanings & ~(unsigned)SD_ENCODER;
}

/* A label is the terms of a module that both sides have in some of their paths, but not in all. */
static size_t label_by_bits(sd_labels *labels, const sd_group *group, bool only_meanings)
{
    sd_map bits = {0};
    sd_map numbers = {0};
    uint64_t *sets[2];
    uint64_t telling = UINT64_MAX;
    for (size_t side = 0; side < 2; side++) {
        uint64_t any = 0;
        uint64_t all = UINT64_MAX;
        sets[side] = sd_pairing_alloc(labels->p, labels->arena, group->count[side], sizeof any);
        for (size_t i = 0; sets[side] && i < group->count[side]; i++) {
            const sd_module *m = group->modules[side][i];
            sets[side][i] = only_meanings ? bits_of_meanings(m) : bits_of_terms(labels, &bits, m);
            any |= sets[side][i];
            all &= sets[side][i];
        }
        telling &= any & ~all;
    }
    for (size_t side = 0; side < 2 && sets[0] && sets[1]; side++) {
        for (size_t i = 0; i < group->count[side]; i++) {
            uint64_t set = sets[side][i] & telling;
            labels->of[side][i] =
                set ? sd_number_in(labels->p, &numbers, labels->arena, &set, sizeof set) : 0;
        }
    }
    size_t count = numbers.count;
    sd_map_free(&bits);
    sd_map_free(&numbers);
    return count;
}

void sd_label_by_terms(sd_labels *labels, const sd_group *group)
{
    if (settles_all(labels, group, label_by_bits(labels, group, false)))
        return;
    for (size_t side = 0; side < 2; side++)
        memset(labels->of[side], 0, group->count[side] * sizeof(sd_id));
}

void sd_label_by_meaning(sd_labels *labels, const sd_group *group)
{
    label_by_bits(labels, group, true);
}
