#include "fit/infer/modules.h"

sd_id sd_number_in(sd_pairing *p, sd_map *table, sd_arena *arena, const void *data, size_t size)
{
    sd_text key = {size ? data : "", size};
    size_t known = sd_map_get(table, key);
    if (known != SD_ABSENT)
        return (sd_id)known;
    key.data = sd_arena_text(arena, key);
    const size_t *added = key.data ? sd_map_put(table, key, table->count + 1) : NULL;
    p->out_of_memory |= !added;
    return added ? (sd_id)*added : 0;
}

static int compare_at(const sd_module_tree *tree, size_t index, sd_text path)
{
    return sd_compare_paths(sd_module_path(&tree->modules.items[index]), path);
}

/* Both sides are sorted, so a path mostly lies at or right after the last one. The search widens
 * from there, and reads little memory. */
sd_module *sd_find_module(sd_module_tree *tree, sd_text path)
{
    size_t count = tree->modules.count;
    size_t low = tree->last_place; /* the modules before it sort before the path */
    size_t high = low;             /* the one there, if any, does not */
    for (size_t step = 1; high < count && compare_at(tree, high, path) < 0; step *= 2) {
        low = high + 1;
        high = sd_min(high + step, count);
    }
    for (size_t step = 1; low > 0 && compare_at(tree, low - 1, path) >= 0; step *= 2) {
        high = low - 1;
        low -= sd_min(step, low);
    }
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_at(tree, middle, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    tree->last_place = low;
    return low < count && sd_text_equal(sd_module_path(&tree->modules.items[low]), path)
               ? &tree->modules.items[low]
               : NULL;
}

void *sd_pairing_alloc(sd_pairing *p, sd_arena *arena, size_t count, size_t size)
{
    void *memory = p->out_of_memory ? NULL : sd_arena_alloc(arena, (count + 1) * size);
    p->out_of_memory = !memory;
    return memory;
}

size_t sd_choose(sd_pairing *p, size_t options)
{
    size_t chosen = p->choices_left % options;
    p->choices_left /= options;
    if (__builtin_mul_overflow(p->readings, options, &p->readings))
        p->readings = UINT64_MAX;
    return chosen;
}

/* Empties the buffer. */
static sd_id id_of(sd_pairing *p, sd_buffer *facts)
{
    p->out_of_memory |= facts->failed;
    sd_id id = sd_number_in(p, &p->ids, &p->arena, facts->data, facts->size);
    facts->size = 0;
    return id;
}

typedef enum detail { RANKS, SHAPES, TRANSPOSED_SHAPES } detail;

static void add_member(sd_buffer *facts, sd_text part, const sd_slot *slot, detail wanted)
{
    bool is_scalar = slot->rank == 1 && slot->shape[0] == 1;
    size_t rank = is_scalar && wanted != RANKS ? 0 : slot->rank;
    sd_buffer_add(facts, part.data, part.size);
    sd_buffer_add_le(facts, (rank << 16) + ((size_t)sd_slot_has_shape(slot) << 8), 3);
    for (size_t d = 0; d < rank && wanted != RANKS; d++)
        sd_buffer_add(facts, &slot->shape[wanted == SHAPES ? d : 1 - d], sizeof(int64_t));
}

/* A weight counts the same whether it is plain or encoded. */
static void add_members(sd_buffer *facts, const sd_module *m, detail wanted)
{
    sd_buffer_add_le(facts, 0, 1);
    if (m->weight)
        add_member(facts, sd_text_of(""), m->weight->slot, wanted);
    for (const sd_module_member *e = m->members; e < m->members + m->count; e++) {
        if (e != m->weight && e->kind != SD_MEMBER_OPTIONAL &&
            (!m->weight || e->kind <= SD_MEMBER_FURTHER))
            add_member(facts, e->part, e->slot, wanted == RANKS ? RANKS : SHAPES);
    }
}

/* The numbers before end give way to a mark. */
static void add_pattern(sd_buffer *facts, sd_text path, size_t end)
{
    for (size_t i = 0; i < path.size; i++) {
        if (i >= end || !sd_is_digit(path.data[i]))
            sd_buffer_add(facts, &path.data[i], 1);
        else if (i == 0 || !sd_is_digit(path.data[i - 1]))
            sd_buffer_add(facts, "\x01", 1);
    }
}

static size_t start_of_last_number(sd_text path)
{
    size_t at = path.size;
    while (at > 0 && !sd_is_digit(path.data[at - 1]))
        at--;
    while (at > 0 && sd_is_digit(path.data[at - 1]))
        at--;
    return at;
}

static void describe(sd_pairing *p, sd_module *m, const sd_needs *slots, sd_buffer *facts)
{
    for (const sd_module_member *e = m->members; e < m->members + m->count; e++) {
        if (e->kind <= SD_MEMBER_ENCODED && !m->weight)
            m->weight = e;
        if (sd_text_is(e->part, "bias"))
            m->bias = e;
    }
    sd_text path = sd_module_path(m);
    const sd_slot *main = (m->weight ? m->weight : m->members)->slot;
    m->position = (uint32_t)(main - slots->slots.items);
    m->is_layer = m->weight ? main->key.size > path.size : m->count > 1;
    add_members(facts, m, SHAPES);
    m->signature = id_of(p, facts);
    if (m->weight && main->rank == 2 && main->shape[0] != main->shape[1]) {
        add_members(facts, m, TRANSPOSED_SHAPES);
        m->transposed = id_of(p, facts);
    }
    add_pattern(facts, path, path.size);
    add_members(facts, m, RANKS);
    m->family = id_of(p, facts);
    add_pattern(facts, path, start_of_last_number(path));
    add_members(facts, m, RANKS);
    m->role = id_of(p, facts);
    sd_buffer_add(facts, path.data, sd_find_digit(path));
    m->series = id_of(p, facts);
}

static bool lies_in(sd_text path, const sd_module_branch *branch)
{
    return branch->depth == 0 ||
           (sd_text_starts(path, branch->path) &&
            (path.size == branch->path.size || path.data[branch->path.size] == '.'));
}

/* Goes from the last module's branch to that of the next, and adds what is new on the way. */
static size_t find_branch(sd_pairing *p, sd_module_tree *tree, size_t at, sd_text path)
{
    while (!lies_in(path, &tree->branches.items[at]))
        at = tree->branches.items[at].parent;
    while (!p->out_of_memory && tree->branches.items[at].path.size < path.size) {
        const sd_module_branch *parent = &tree->branches.items[at];
        sd_text rest = sd_text_from(path, parent->path.size + (parent->depth > 0));
        sd_text word = sd_take_component(&rest);
        sd_module_branch branch = {{path.data, (size_t)(word.data - path.data) + word.size},
                                   sd_number_in(p, &p->ids, &p->arena, word.data, word.size),
                                   parent->depth + 1,
                                   at,
                                   .first = (uint32_t)tree->modules.count};
        p->out_of_memory |= !SD_PUSH(&tree->branches, branch);
        at = tree->branches.count - 1;
    }
    for (size_t b = at; b != SD_ABSENT; b = tree->branches.items[b].parent)
        tree->branches.items[b].end = (uint32_t)tree->modules.count + 1;
    return at;
}

static void build_tree(sd_pairing *p, sd_module_tree *tree)
{
    const sd_module_member *members = sd_find_members(tree->slots, &p->arena);
    size_t count = tree->slots->slots.count;
    sd_buffer facts = {0};
    p->out_of_memory |=
        !members || !SD_RESERVE(&tree->modules, count) ||
        !SD_RESERVE(&tree->branches, count + count / 8) ||
        !SD_PUSH(&tree->branches, (sd_module_branch){sd_text_of(""), .parent = SD_ABSENT});
    for (size_t i = 0, at = 0; i < count && !p->out_of_memory;) {
        sd_module m = {.members = &members[i]};
        for (; i < count && sd_text_equal(members[i].module, m.members->module); i++)
            m.count++;
        at = find_branch(p, tree, at, sd_module_path(&m));
        m.branch = (uint32_t)at;
        describe(p, &m, tree->slots, &facts);
        p->out_of_memory |= !SD_PUSH(&tree->modules, m);
    }
    sd_buffer_free(&facts);
}

void sd_pairing_start(sd_pairing *p, const sd_needs *values, const sd_needs *needs)
{
    *p = (sd_pairing){.sides = {{.slots = values}, {.slots = needs}}};
    build_tree(p, &p->sides[SD_SOURCE]);
    build_tree(p, &p->sides[SD_TARGET]);
}

void sd_pairing_end_search(sd_pairing *p)
{
    for (size_t side = 0; side < 2; side++) {
        sd_module_tree *tree = &p->sides[side];
        free(tree->branches.items);
        free(tree->modules.items);
        *tree = (sd_module_tree){.slots = tree->slots};
    }
    sd_map_free(&p->ids);
    sd_map_free(&p->disordered);
}

void sd_pairing_free(sd_pairing *p)
{
    sd_pairing_end_search(p);
    sd_arena_free(&p->arena);
}

sd_text sd_module_name(const sd_module *module)
{
    sd_text name = sd_text_of("");
    for (sd_text rest = sd_module_path(module); rest.size > 0;) {
        sd_text component = sd_take_component(&rest);
        name = sd_is_number(component) ? name : component;
    }
    return name;
}

static bool shares_its_part(const sd_module_member *member, const sd_module *m)
{
    return (member > m->members && sd_text_equal(member[-1].part, member->part)) ||
           (member + 1 < m->members + m->count && sd_text_equal(member[1].part, member->part));
}

static sd_text tail_of(const sd_module_member *member)
{
    sd_text tail = sd_text_from(member->slot->key, member->module.size);
    return sd_text_from(tail, tail.size > 0 && tail.data[0] == '.');
}

size_t sd_match_members(const sd_module_member **counterparts, const sd_module *source,
                        const sd_module *target)
{
    size_t fitting = 0;
    const sd_module_member *other = target->members;
    for (size_t i = 0; i < source->count; i++) {
        const sd_module_member *own = &source->members[i];
        int order = 1;
        for (; other < target->members + target->count; other++) {
            order = sd_compare_texts(own->part, other->part);
            if (order == 0 && (shares_its_part(own, source) || shares_its_part(other, target)))
                order = sd_compare_texts(tail_of(own), tail_of(other));
            if (order <= 0)
                break;
        }
        fitting += order == 0 && sd_slot_accepts(other->slot, own->slot);
        if (counterparts)
            counterparts[i] = order == 0 ? other : NULL;
    }
    return fitting;
}
