/* Fills a census's table from fingerprints, and answers questions after the vote. */
#include "compare/many/census.h"

#include "compare/many/fingerprint.h"

typedef struct adder {
    sd_census *census;
    SD_VECTOR(sd_cell) cells;
    SD_VECTOR(size_t) parents; /* the rows on the way to the last item */
    sd_buffer name;
    const sd_path *selection;
} adder;

/* The number of a key in a map, which becomes next if the key is new. Such a key is copied.
 * SD_ABSENT if memory ran out. */
static size_t intern(sd_census *census, sd_map *map, sd_text *key, size_t next)
{
    size_t known = sd_map_get(map, *key);
    if (known != SD_ABSENT)
        return known;
    key->data = sd_arena_text(&census->graph.arena, *key);
    return key->data && next < UINT32_MAX - 1 && sd_map_put(map, *key, next) ? next : SD_ABSENT;
}

/* What follows a NUL tells texts apart, but is not shown. */
static size_t find_text(sd_census *census, sd_text text)
{
    size_t index = intern(census, &census->text_of, &text, census->texts.count);
    if (index != census->texts.count)
        return index;
    const char *safe = sd_arena_escaped(&census->graph.arena, sd_text_of(text.data));
    return safe && SD_PUSH(&census->texts, safe) ? index : SD_ABSENT;
}

static size_t find_row(adder *a, const sd_fingerprint_item *item)
{
    sd_census *census = a->census;
    sd_row row = {.parent = item->depth ? a->parents.items[item->depth - 1] : SD_ABSENT};
    a->name.size = 0;
    sd_buffer_add_le(&a->name, row.parent, sizeof row.parent);
    if (item->depth > 0) {
        sd_buffer_add_le(&a->name, item->repeat, sizeof item->repeat);
        sd_buffer_add(&a->name, sd_item_bare_key(item).data, sd_item_bare_key(item).size);
    }
    sd_text name = {(const char *)a->name.data, a->name.size};
    size_t index =
        a->name.failed ? SD_ABSENT : intern(census, &census->row_of, &name, census->rows.count);
    if (index != census->rows.count)
        return index;
    row.key = item->depth ? sd_item_read_key(&census->graph, item->key) : NULL;
    return (row.key || item->depth == 0) && SD_PUSH(&census->rows, row) ? index : SD_ABSENT;
}

static size_t find_variant(sd_census *census, size_t row_index, const sd_fingerprint_item *item)
{
    sd_row *row = &census->rows.items[row_index];
    char name[sizeof(uint32_t) + sizeof item->digest];
    memcpy(name, &row_index, sizeof(uint32_t));
    memcpy(name + sizeof(uint32_t), &item->digest, sizeof item->digest);
    size_t count = row->variant_count;
    size_t index = intern(census, &census->variant_of, &(sd_text){name, sizeof name}, count);
    if (index != count)
        return index;
    size_t text = find_text(census, item->description);
    /* Most rows have one, so the room starts there, and doubles when it is full. */
    if ((count & (count - 1)) == 0) {
        sd_variant *grown =
            sd_arena_alloc(&census->graph.arena, sd_max(1, 2 * count) * sizeof *grown);
        if (!grown)
            return SD_ABSENT;
        row->variants = count ? memcpy(grown, row->variants, count * sizeof *grown) : grown;
    }
    row->variants[row->variant_count++] = (sd_variant){(uint32_t)text, item->flags};
    return text != SD_ABSENT ? index : SD_ABSENT;
}

static bool add_step(adder *a, const sd_fingerprint_item *item)
{
    sd_graph *graph = &a->census->graph;
    if (a->census->selection)
        return true;
    sd_path path = {.parent = a->selection,
                    .key = sd_item_read_key(graph, item->key),
                    .length = sd_path_length(a->selection) + 1};
    a->selection = path.key ? sd_arena_copy(&graph->arena, &path, sizeof path) : NULL;
    return a->selection != NULL;
}

static bool add_item(adder *a, const sd_fingerprint_item *item)
{
    sd_census *census = a->census;
    size_t index = find_row(a, item);
    a->parents.count = item->depth;
    if (index == SD_ABSENT || !SD_PUSH(&a->parents, index))
        return false;
    sd_row *row = &census->rows.items[index];
    row->flags |= item->flags;
    if (row->flags & SD_ITEM_IGNORED)
        return true;
    while (a->cells.count <= index) {
        if (!SD_PUSH(&a->cells, (sd_cell){0}))
            return false;
    }
    size_t variant = find_variant(census, index, item);
    size_t wrappers = find_text(census, item->wrappers);
    size_t exact_key = find_text(census, item->exact_key);
    a->cells.items[index] =
        (sd_cell){(uint32_t)variant + 1, (uint32_t)wrappers, (uint32_t)exact_key};
    return variant != SD_ABSENT && wrappers != SD_ABSENT && exact_key != SD_ABSENT;
}

static bool add_column(adder *a)
{
    sd_census *census = a->census;
    sd_text cells = {a->cells.count ? (const char *)a->cells.items : "",
                     a->cells.count * sizeof(sd_cell)};
    size_t index = intern(census, &census->column_of, &cells, census->columns.count);
    sd_column column = {.cells = (const void *)cells.data, .count = a->cells.count};
    if (index == SD_ABSENT ||
        (index == census->columns.count && !SD_PUSH(&census->columns, column)))
        return false;
    census->columns.items[index].inputs++;
    census->selection = census->selection ? census->selection : a->selection;
    return SD_PUSH(&census->inputs, index);
}

sd_status sd_census_add(sd_census *census, const void *fingerprint, size_t size, sd_error *err)
{
    if (census->closed || !fingerprint)
        return sd_fail(err, SD_ERR_ARGUMENT, "the census is closed, or the fingerprint is NULL");
    sd_text items;
    bool is_listing;
    sd_status status = sd_fingerprint_open(&items, &is_listing, (sd_text){fingerprint, size}, err);
    if (status != SD_OK)
        return status;
    adder a = {.census = census};
    bool ok = SD_RESERVE(&a.parents, 1);
    for (sd_fingerprint_item item; ok && sd_fingerprint_next(&item, &items);)
        ok = item.flags & SD_ITEM_STEP ? add_step(&a, &item) : add_item(&a, &item);
    ok = ok && add_column(&a);
    census->summary.tensors_only |= is_listing;
    census->closed = !ok;
    free(a.cells.items);
    free(a.parents.items);
    sd_buffer_free(&a.name);
    return ok ? SD_OK : sd_fail_memory(err);
}

sd_status sd_census_new(sd_census **out, sd_error *err)
{
    *out = calloc(1, sizeof **out);
    return *out ? SD_OK : sd_fail_memory(err);
}

void sd_census_free(sd_census *census)
{
    if (!census)
        return;
    free(census->rows.items);
    free(census->texts.items);
    free(census->columns.items);
    free(census->inputs.items);
    free(census->votes.items);
    free(census->not_checked.items);
    sd_map_free(&census->row_of);
    sd_map_free(&census->variant_of);
    sd_map_free(&census->text_of);
    sd_map_free(&census->column_of);
    sd_graph_free(&census->graph);
    free(census);
}

const sd_census_summary *sd_census_summarize(const sd_census *census)
{
    return census ? &census->summary : NULL;
}

const sd_omission *sd_census_not_checked(const sd_census *census, size_t index)
{
    return census && index < census->not_checked.count ? &census->not_checked.items[index] : NULL;
}

static const sd_column *column_of(const sd_census *census, size_t input)
{
    return census && input < census->inputs.count
               ? &census->columns.items[census->inputs.items[input]]
               : NULL;
}

size_t sd_census_group(const sd_census *census, size_t input)
{
    const sd_column *column = column_of(census, input);
    return column ? column->group : SIZE_MAX;
}

bool sd_census_is_outlier(const sd_census *census, size_t input)
{
    const sd_column *column = column_of(census, input);
    return column && column->is_outlier;
}

size_t sd_census_count(const sd_census *census)
{
    return census ? census->votes.count : 0;
}

const sd_dispute *sd_census_at(const sd_census *census, size_t dispute)
{
    return census && dispute < census->votes.count ? &census->votes.items[dispute].dispute : NULL;
}

const sd_side *sd_census_side(const sd_census *census, size_t dispute, size_t side)
{
    const sd_dispute *found = sd_census_at(census, dispute);
    return found && side < found->sides ? &census->votes.items[dispute].sides[side] : NULL;
}

size_t sd_census_side_of(const sd_census *census, size_t dispute, size_t input)
{
    if (!census)
        return SIZE_MAX;
    if (dispute >= census->votes.count || input >= census->inputs.count)
        return SIZE_MAX;
    uint32_t side = census->votes.items[dispute].side_of[census->inputs.items[input]];
    return side == SD_NO_VOTE ? SIZE_MAX : side;
}
