#include "compare/pairing.h"

#include "torch/key_names.h"
#include "view/view.h"

/* What is taken off a key before it is matched. */
typedef enum trimming { NOTHING, ONE_MODULE, WRAPPERS, WRAPPERS_AT_ANY_DEPTH } trimming;

/* From the least to the most that one could assume. */
static const trimming strategies[][2] = {{NOTHING, NOTHING},
                                         {ONE_MODULE, NOTHING},
                                         {NOTHING, ONE_MODULE},
                                         {WRAPPERS, WRAPPERS},
                                         {WRAPPERS_AT_ANY_DEPTH, WRAPPERS_AT_ANY_DEPTH}};

static const sd_node *key_of(const sd_node *container, size_t index)
{
    const sd_node *key = sd_value_key(container, index);
    return sd_plain(key ? key : sd_value_at(container, index));
}

/* Other keys than strings go by their description, behind a byte that UTF-8 never has. Those that
 * look alike, as tensors do, pair in order. NULL data if memory ran out. */
static sd_text identity_of(const sd_node *key, trimming trim, sd_arena *arena)
{
    if (!sd_is_string(key)) {
        char text[1024] = "\xff";
        sd_value_describe(key, text + 1, sizeof text - 1);
        return (sd_text){sd_arena_text(arena, sd_text_of(text)), strlen(text)};
    }
    sd_text prefix = sd_text_of(SD_PARALLEL_PREFIX);
    if (trim < WRAPPERS)
        return trim && sd_text_starts(key->text, prefix) ? sd_text_from(key->text, prefix.size)
                                                         : key->text;
    sd_split_key split;
    bool ok = sd_split_wrappers(&split, arena, key->text,
                                trim == WRAPPERS ? SD_LEADING_MODULE : SD_ANY_MODULE);
    return ok ? split.bare : (sd_text){0};
}

/* Returns how many were paired, or SD_ABSENT if memory ran out. */
static size_t pair_by(const sd_node *a, const sd_node *b, const trimming trims[2], size_t *partners)
{
    size_t count_b = sd_value_count(b);
    size_t *next_alike = calloc(count_b + 1, sizeof *next_alike);
    sd_map first_free = {0};
    sd_arena arena = {0};
    bool ok = next_alike && sd_map_reserve(&first_free, count_b);
    for (size_t i = count_b; ok && i-- > 0;) {
        sd_text identity = identity_of(key_of(b, i), trims[1], &arena);
        size_t *first = identity.data ? sd_map_put(&first_free, identity, SD_ABSENT) : NULL;
        ok = first != NULL;
        if (ok) {
            next_alike[i] = *first;
            *first = i;
        }
    }
    size_t paired = 0;
    for (size_t i = 0; ok && i < sd_value_count(a); i++) {
        sd_text identity = identity_of(key_of(a, i), trims[0], &arena);
        size_t *first = identity.data ? sd_map_put(&first_free, identity, SD_ABSENT) : NULL;
        ok = first != NULL;
        partners[i] = ok ? *first : SD_ABSENT;
        if (partners[i] != SD_ABSENT) {
            *first = next_alike[*first];
            paired++;
        }
    }
    free(next_alike);
    sd_map_free(&first_free);
    sd_arena_free(&arena);
    return ok ? paired : SD_ABSENT;
}

size_t *sd_pair_members(const sd_node *a, const sd_node *b, bool across_wrappers)
{
    size_t count = sd_value_count(a);
    size_t *best = calloc(count + 1, sizeof *best);
    size_t *trial = calloc(count + 1, sizeof *trial);
    size_t most = best && trial ? pair_by(a, b, strategies[0], best) : SD_ABSENT;
    size_t possible = sd_min(count, sd_value_count(b));
    for (size_t i = 1; across_wrappers && i < SD_COUNT_OF(strategies) && most < possible; i++) {
        size_t paired = pair_by(a, b, strategies[i], trial);
        if (paired > most) {
            most = paired;
            memcpy(best, trial, count * sizeof *best);
        }
    }
    free(trial);
    if (most != SD_ABSENT)
        return best;
    free(best);
    return NULL;
}
