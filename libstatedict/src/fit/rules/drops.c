#include "fit/rules/drops.h"

/* The two kinds of glob besides a whole key: "start.*" and "*.end". */
typedef enum side { START, END } side;

enum { SPOILT = 0 };

typedef struct coverage {
    sd_map keys[2]; /* by side: how many dropped keys have the part; SPOILT if a kept one has */
    sd_map written[2];
} coverage;

/* Steps through the starts or ends of a key that are cut at a dot, the shortest first. */
static bool next_part(sd_text *part, sd_text key, side s)
{
    size_t left = key.size - part->size;
    const char *dot = s == START ? memchr(key.data + part->size, '.', left)
                                 : sd_text_last((sd_text){key.data, left}, '.');
    if (dot)
        *part = s == START ? (sd_text){key.data, (size_t)(dot - key.data) + 1}
                           : sd_text_from(key, (size_t)(dot - key.data));
    return dot != NULL;
}

static bool count_parts(coverage *c, sd_text key, bool kept)
{
    enum { DEEPEST = 32 };
    for (side s = START; s <= END; s++) {
        sd_text part = {key.data, 0};
        for (size_t depth = 0; depth < DEEPEST && next_part(&part, key, s); depth++) {
            if (kept && sd_map_get(&c->keys[s], part) == SD_ABSENT)
                break;
            size_t *count = sd_map_put(&c->keys[s], part, 0);
            if (!count)
                return false;
            *count = kept ? SPOILT : *count + 1;
        }
    }
    return true;
}

/* The shortest part that no kept key has, and how many keys it drops. */
static size_t widest_part(sd_text *part, const coverage *c, sd_text key, side s)
{
    for (*part = (sd_text){key.data, 0}; next_part(part, key, s);) {
        size_t count = sd_map_get(&c->keys[s], *part);
        if (count != SPOILT)
            return count == SD_ABSENT ? 0 : count;
    }
    return 0;
}

static sd_status add_glob(sd_rules *rules, const char *before, sd_text text, const char *after,
                          sd_error *err)
{
    sd_buffer glob = {0};
    sd_buffer_add(&glob, before, strlen(before));
    for (size_t i = 0; i < text.size; i++) {
        sd_buffer_add(&glob, "\\", strchr("*?[\\", text.data[i]) != NULL);
        sd_buffer_add(&glob, &text.data[i], 1);
    }
    sd_buffer_add(&glob, after, strlen(after) + 1);
    sd_status status = glob.failed
                           ? sd_fail_memory(err)
                           : sd_rules_add(rules, SD_RULE_DROP, (const char *)glob.data, NULL, err);
    sd_buffer_free(&glob);
    return status;
}

static sd_status drop_key(sd_rules *rules, coverage *c, sd_text key, sd_error *err)
{
    /* No glob can spell a NUL. */
    if (strlen(key.data) < key.size)
        return SD_OK;
    sd_text parts[2];
    size_t counts[2];
    for (side s = START; s <= END; s++) {
        counts[s] = widest_part(&parts[s], c, key, s);
        if (counts[s] > 0 && sd_map_get(&c->written[s], parts[s]) != SD_ABSENT)
            return SD_OK;
    }
    side best = counts[END] > counts[START] ? END : START;
    if (counts[best] <= 1)
        return add_glob(rules, "", key, "", err);
    if (!sd_map_put(&c->written[best], parts[best], 0))
        return sd_fail_memory(err);
    return add_glob(rules, best == END ? "*" : "", parts[best], best == START ? "*" : "", err);
}

sd_status sd_add_drops(sd_rules *rules, const sd_needs *values, const bool *kept, sd_error *err)
{
    coverage c = {0};
    bool ok = true;
    for (int counting_kept = 0; counting_kept <= 1; counting_kept++) {
        for (size_t i = 0; i < values->slots.count && ok; i++)
            ok = kept[i] != counting_kept || count_parts(&c, values->slots.items[i].key, kept[i]);
    }
    sd_status status = ok ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < values->slots.count && status == SD_OK; i++)
        status = kept[i] ? SD_OK : drop_key(rules, &c, values->slots.items[i].key, err);
    for (side s = START; s <= END; s++) {
        sd_map_free(&c.keys[s]);
        sd_map_free(&c.written[s]);
    }
    return status;
}
