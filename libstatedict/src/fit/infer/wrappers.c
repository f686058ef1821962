/* Wrappers such as _orig_mod can stand anywhere in a path. They are words that the other side never
 * has, so a path without those is looked up there as it is. Where both sides have
 * wrappers, only PyTorch's own can be told from a module that was renamed. */
#include "fit/infer/steps.h"
#include "torch/key_wrappers.h"

typedef struct unwrapper {
    sd_pairing *p;
    size_t side;    /* that has the wrappers */
    bool *is_known; /* by word: the other side has it */
    sd_buffer path;
} unwrapper;

/* The open module of the other side with this one's path, less its wrappers. *words is what is left
 * of that path, or 0 if only numbers are. */
static sd_module *find_bare(size_t *words, unwrapper *u, const sd_module *m)
{
    bool has_name = false;
    *words = u->path.size = 0;
    for (sd_text rest = sd_module_path(m); rest.size > 0;) {
        sd_text component = sd_take_component(&rest);
        size_t word = sd_map_get(&u->p->ids, component);
        if (word != SD_ABSENT && !u->is_known[word] && !sd_is_number(component))
            continue;
        sd_buffer_add(&u->path, ".", (*words)++ > 0);
        sd_buffer_add(&u->path, component.data, component.size);
        has_name |= !sd_is_number(component);
    }
    u->p->out_of_memory |= u->path.failed;
    *words *= has_name;
    sd_text path = {(const char *)u->path.data, u->path.size};
    sd_module *bare = path.size > 0 ? sd_find_module(&u->p->sides[!u->side], path) : NULL;
    return bare && sd_is_open(bare) ? bare : NULL;
}

static void unwrap_side(sd_pairing *p, size_t side, sd_arena *arena)
{
    sd_module_tree *own = &p->sides[side];
    const sd_module_tree *other = &p->sides[!side];
    unwrapper u = {p, side, .is_known = sd_pairing_alloc(p, arena, p->ids.count, sizeof(bool))};
    size_t *claims = sd_pairing_alloc(p, arena, other->modules.count, sizeof *claims);
    const size_t *counts = sd_count_open(p, arena);
    if (p->out_of_memory || own->modules.count == 0)
        return;
    for (size_t i = 0; i < other->branches.count; i++)
        u.is_known[other->branches.items[i].word] = true;
    /* The first pass finds the paths that several modules would get. */
    for (size_t pass = 0; pass < 2; pass++) {
        for (sd_module *m = own->modules.items; m < own->modules.items + own->modules.count; m++) {
            size_t words;
            sd_module *bare = sd_is_open(m) ? find_bare(&words, &u, m) : NULL;
            sd_module *source = side == SD_SOURCE ? m : bare;
            sd_module *target = side == SD_SOURCE ? bare : m;
            if (!bare || sd_match_members(NULL, source, target) == 0)
                continue;
            if (pass == 0)
                claims[bare - other->modules.items]++;
            else if (claims[bare - other->modules.items] == 1 &&
                     (words > 1 || sd_has_no_rival(counts, source, target)))
                sd_pair(source, target, SD_BY_NAME);
        }
    }
    sd_buffer_free(&u.path);
}

/* The open modules whose paths are equal without the known wrappers. */
typedef struct namesakes {
    uint32_t last[2]; /* by side: a module's index */
    uint32_t count[2];
} namesakes;

typedef struct bare_paths {
    sd_map numbers; /* the source's, from 1 */
    sd_id last_found;
    sd_arena *arena;
    sd_arena scratch;
} bare_paths;

/* With its dot, a wrapper counts at the end of the path too. */
static sd_text dotted_path(const sd_module *m)
{
    sd_text path = sd_module_path(m);
    return (sd_text){path.data, path.size + (path.data[path.size] == '.')};
}

/* "module" may be a real child, unless the whole model lies in it. The modules are sorted. */
static size_t size_of_outer_wrappers(const sd_module_tree *tree)
{
    const sd_module *all = tree->modules.items;
    return tree->modules.count > 0
               ? sd_shared_wrappers_size(dotted_path(all),
                                         dotted_path(&all[tree->modules.count - 1]))
               : 0;
}

/* 0 for a path that the source lacks. */
static sd_id number_bare_path(sd_pairing *p, bare_paths *paths, size_t side, sd_text path)
{
    enum { MOST_SCRATCH = 64 << 10 };
    sd_split_key split;
    if (paths->scratch.used > MOST_SCRATCH)
        sd_arena_free(&paths->scratch);
    p->out_of_memory |= !sd_split_wrappers(&split, &paths->scratch, path, SD_NO_MODULE);
    if (p->out_of_memory)
        return 0;
    if (side == SD_SOURCE)
        return sd_number_in(p, &paths->numbers, paths->arena, split.bare.data, split.bare.size);
    const sd_map_entry *entry = sd_map_find_from(&paths->numbers, split.bare, paths->last_found);
    return entry ? paths->last_found = (sd_id)entry->value : 0;
}

static void unwrap_both_sides(sd_pairing *p, sd_arena *arena)
{
    bare_paths paths = {.arena = arena};
    namesakes *all = sd_pairing_alloc(p, arena, p->sides[SD_SOURCE].modules.count, sizeof *all);
    for (size_t side = 0; side < 2; side++) {
        const sd_module_tree *tree = &p->sides[side];
        size_t outer = size_of_outer_wrappers(tree);
        for (uint32_t i = 0; i < tree->modules.count && !p->out_of_memory; i++) {
            if (!sd_is_open(&tree->modules.items[i]))
                continue;
            sd_text path = dotted_path(&tree->modules.items[i]);
            path = sd_text_from(path, sd_min(outer, path.size));
            namesakes *own = &all[number_bare_path(p, &paths, side, path)];
            own->last[side] = i;
            own->count[side]++;
        }
    }
    for (size_t i = 1; i <= paths.numbers.count && !p->out_of_memory; i++) {
        if (all[i].count[SD_SOURCE] != 1 || all[i].count[SD_TARGET] != 1)
            continue;
        sd_module *source = &p->sides[SD_SOURCE].modules.items[all[i].last[SD_SOURCE]];
        sd_module *target = &p->sides[SD_TARGET].modules.items[all[i].last[SD_TARGET]];
        if (sd_match_members(NULL, source, target) > 0)
            sd_pair(source, target, SD_BY_NAME);
    }
    sd_map_free(&paths.numbers);
    sd_arena_free(&paths.scratch);
}

void sd_pair_through_wrappers(sd_pairing *p)
{
    sd_arena arena = {0};
    unwrap_side(p, SD_SOURCE, &arena);
    unwrap_side(p, SD_TARGET, &arena);
    unwrap_both_sides(p, &arena);
    sd_arena_free(&arena);
}
