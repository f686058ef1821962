#include "compare/pairing.h"

#include "compare/digest.h"
#include "torch/key_wrappers.h"

/* What is taken off a key before it is matched. */
typedef enum trimming { NOTHING, ONE_MODULE, WRAPPERS, WRAPPERS_AT_ANY_DEPTH } trimming;

/* From the least to the most that one could assume. */
static const trimming strategies[][2] = {{NOTHING, NOTHING},
                                         {ONE_MODULE, NOTHING},
                                         {NOTHING, ONE_MODULE},
                                         {WRAPPERS, WRAPPERS},
                                         {WRAPPERS_AT_ANY_DEPTH, WRAPPERS_AT_ANY_DEPTH}};

typedef struct pairer {
    const sd_node *sides[2];
    sd_text *identities[2]; /* by member */
    sd_arena arena;
} pairer;

static sd_status identify_members(pairer *p, size_t side, sd_budget *budget, sd_error *err)
{
    const sd_node *container = p->sides[side];
    sd_text *all = p->identities[side] = calloc(sd_value_count(container) + 1, sizeof *all);
    sd_status status = all ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < sd_value_count(container) && status == SD_OK; i++) {
        const sd_node *key = sd_value_key(container, i);
        status =
            sd_key_identity(&all[i], &p->arena, budget, key ? key : sd_value_at(container, i), err);
    }
    return status;
}

/* Points at the first member of b that has this key and no partner yet. NULL if memory ran out. */
static size_t *look_up(sd_map *first_free, pairer *p, sd_text key, trimming trim)
{
    sd_text prefix = sd_text_of(SD_PARALLEL_PREFIX);
    sd_split_key split = {.bare = key};
    if (trim == ONE_MODULE && sd_text_starts(key, prefix))
        split.bare = sd_text_from(key, prefix.size);
    bool ok =
        trim < WRAPPERS || sd_split_wrappers(&split, &p->arena, key,
                                             trim == WRAPPERS ? SD_LEADING_MODULE : SD_ANY_MODULE);
    return ok ? sd_map_put(first_free, split.bare, SD_ABSENT) : NULL;
}

/* Returns how many were paired, or SD_ABSENT if memory ran out. */
static size_t pair_by(pairer *p, const trimming trims[2], size_t *partners)
{
    size_t count_b = sd_value_count(p->sides[1]);
    size_t *next_alike = calloc(count_b + 1, sizeof *next_alike);
    sd_map first_free = {0};
    bool ok = next_alike && sd_map_reserve(&first_free, count_b);
    for (size_t i = count_b; ok && i-- > 0;) {
        size_t *first = look_up(&first_free, p, p->identities[1][i], trims[1]);
        ok = first != NULL;
        if (ok) {
            next_alike[i] = *first;
            *first = i;
        }
    }
    size_t paired = 0;
    for (size_t i = 0; ok && i < sd_value_count(p->sides[0]); i++) {
        size_t *first = look_up(&first_free, p, p->identities[0][i], trims[0]);
        ok = first != NULL;
        partners[i] = ok ? *first : SD_ABSENT;
        if (partners[i] != SD_ABSENT) {
            *first = next_alike[*first];
            paired++;
        }
    }
    free(next_alike);
    sd_map_free(&first_free);
    return ok ? paired : SD_ABSENT;
}

static bool pair_best(pairer *p, bool across_wrappers, size_t *best)
{
    size_t count = sd_value_count(p->sides[0]);
    size_t *trial = calloc(count + 1, sizeof *trial);
    size_t most = trial ? pair_by(p, strategies[0], best) : SD_ABSENT;
    size_t possible = sd_min(count, sd_value_count(p->sides[1]));
    for (size_t i = 1; across_wrappers && i < SD_COUNT_OF(strategies) && most < possible; i++) {
        size_t paired = pair_by(p, strategies[i], trial);
        if (paired > most) {
            most = paired;
            memcpy(best, trial, count * sizeof *best);
        }
    }
    free(trial);
    return most != SD_ABSENT;
}

sd_status sd_pair_members(size_t *partners, const sd_node *a, const sd_node *b,
                          bool across_wrappers, sd_budget *budget, sd_error *err)
{
    pairer p = {.sides = {a, b}};
    sd_status status = identify_members(&p, 0, budget, err);
    if (status == SD_OK)
        status = identify_members(&p, 1, budget, err);
    if (status == SD_OK && !pair_best(&p, across_wrappers, partners))
        status = sd_fail_memory(err);
    free(p.identities[0]);
    free(p.identities[1]);
    sd_arena_free(&p.arena);
    return status;
}
