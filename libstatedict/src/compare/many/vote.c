/* Takes a vote in each row of a census. A vote for each path, rather than one for whole inputs,
 * still finds the odd rank when every rank has something of its own, such as its RNG state. */
#include "compare/equal.h"
#include "compare/many/census.h"
#include "compare/many/fingerprint.h"
#include "compare/slices.h"
#include "view/model.h"

/* The columns that made the same choice. */
typedef struct choice_count {
    uint32_t choice;
    size_t inputs;
    size_t first_column;
} choice_count;

typedef struct voter {
    sd_census *census;
    uint32_t *choices; /* by column */
    choice_count *sides;
    size_t side_count;
    uint32_t *side_by_choice;    /* by choice: 1 + index; all zeros between votes */
    sd_map prefixes;             /* the votes on wrappers, by their choices */
    sd_difference_counts counts; /* of disputes */
    bool has_lone_slice;         /* like the next, in the current row */
    bool has_shared_slice;
} voter;

static int larger_first(const void *left, const void *right)
{
    const choice_count *a = left;
    const choice_count *b = right;
    if (a->inputs != b->inputs)
        return a->inputs > b->inputs ? -1 : 1;
    return (a->first_column > b->first_column) - (a->first_column < b->first_column);
}

/* Sorts the choices into sides, and replaces each choice by the number of its side. */
static void count_votes(voter *v)
{
    size_t columns = v->census->columns.count;
    v->side_count = 0;
    for (size_t c = 0; c < columns; c++) {
        uint32_t choice = v->choices[c];
        if (choice == SD_NO_VOTE)
            continue;
        if (!v->side_by_choice[choice]) {
            v->sides[v->side_count++] = (choice_count){choice, 0, c};
            v->side_by_choice[choice] = (uint32_t)v->side_count;
        }
        v->sides[v->side_by_choice[choice] - 1].inputs += v->census->columns.items[c].inputs;
    }
    qsort(v->sides, v->side_count, sizeof *v->sides, larger_first);
    for (size_t p = 0; p < v->side_count; p++)
        v->side_by_choice[v->sides[p].choice] = (uint32_t)p;
    for (size_t c = 0; c < columns; c++)
        v->choices[c] = v->choices[c] == SD_NO_VOTE ? SD_NO_VOTE : v->side_by_choice[v->choices[c]];
    for (size_t p = 0; p < v->side_count; p++)
        v->side_by_choice[v->sides[p].choice] = 0;
}

static sd_cell cell_at(const sd_census *census, size_t row, size_t column)
{
    const sd_column *own = &census->columns.items[column];
    return row < own->count ? own->cells[row] : (sd_cell){0};
}

static bool cell_is(const sd_census *census, size_t row, size_t column, unsigned flag)
{
    uint32_t variant = cell_at(census, row, column).variant;
    return variant && (census->rows.items[row].variants[variant - 1].flags & flag);
}

/* An input that lacks a whole dict is outvoted there, and has no say within it. A listing knows
 * nothing for certain of dicts, so with one, each tensor stands for itself. */
static uint32_t value_choice(const sd_census *census, size_t row, size_t column, uint32_t key)
{
    size_t parent = census->rows.items[row].parent;
    sd_cell cell = cell_at(census, row, column);
    if (cell.exact_key != key && cell_is(census, row, column, SD_ITEM_SLICE))
        return SD_NO_VOTE;
    if (census->summary.tensors_only)
        return cell_is(census, row, column, SD_ITEM_TENSOR) ? cell.variant : 0;
    uint32_t variant = cell.exact_key == key ? cell.variant : 0;
    bool votes =
        variant || parent == SD_ABSENT || cell_is(census, parent, column, SD_ITEM_CONTAINER);
    return votes ? variant : SD_NO_VOTE;
}

/* Records the vote that was just counted. NULL if memory ran out. */
static sd_vote *add_vote(voter *v, const sd_path *path)
{
    sd_census *census = v->census;
    sd_arena *arena = &census->graph.arena;
    sd_vote vote = {{path, v->side_count, .is_tie = v->sides[0].inputs == v->sides[1].inputs},
                    sd_arena_alloc(arena, v->side_count * sizeof *vote.sides),
                    sd_arena_copy(arena, v->choices, census->columns.count * sizeof *v->choices)};
    if (!vote.sides || !vote.side_of || !SD_PUSH(&census->votes, vote))
        return NULL;
    census->summary.ties += vote.dispute.is_tie;
    for (size_t p = 0; p < v->side_count; p++)
        vote.sides[p].inputs = v->sides[p].inputs;
    for (size_t c = 0; c < census->columns.count && !vote.dispute.is_tie; c++)
        census->columns.items[c].is_outlier |= v->choices[c] != 0 && v->choices[c] != SD_NO_VOTE;
    return &census->votes.items[census->votes.count - 1];
}

/* A tensor is described by its dtype, a space and its shape. */
static sd_difference_kind kind_between(const sd_census *census, const sd_variant *a,
                                       const sd_variant *b)
{
    if (!a || !b)
        return a ? SD_ONLY_IN_A : SD_ONLY_IN_B;
    if (!(a->flags & b->flags & SD_ITEM_TENSOR) || a->description == b->description)
        return SD_DIFFERENT_VALUE;
    const char *x = census->texts.items[a->description];
    const char *y = census->texts.items[b->description];
    return strcmp(x + strcspn(x, " "), y + strcspn(y, " ")) == 0 ? SD_DIFFERENT_DTYPE
                                                                 : SD_DIFFERENT_SHAPE;
}

static const sd_variant *variant_of(const sd_row *row, const choice_count *side)
{
    return side->choice ? &row->variants[side->choice - 1] : NULL;
}

static bool vote_on_values(voter *v, size_t index, uint32_t key, bool holds_tensors)
{
    sd_census *census = v->census;
    const sd_row *row = &census->rows.items[index];
    for (size_t c = 0; c < census->columns.count; c++)
        v->choices[c] = value_choice(census, index, c, key);
    count_votes(v);
    if ((row->flags & SD_ITEM_SLICE) && v->side_count == 1 && v->sides[0].inputs == 1) {
        v->has_lone_slice = true;
        return true;
    }
    census->summary.tensors += (row->flags & SD_ITEM_TENSOR) && !v->has_shared_slice;
    v->has_shared_slice = row->flags & SD_ITEM_SLICE;
    if (v->side_count < 2)
        return true;
    sd_vote *vote = add_vote(v, row->path);
    if (!vote)
        return false;
    bool drifted = true;
    for (size_t p = 0; p < v->side_count; p++) {
        const sd_variant *own = variant_of(row, &v->sides[p]);
        vote->sides[p].description = own ? census->texts.items[own->description] : NULL;
        vote->sides[p].kind = kind_between(census, variant_of(row, &v->sides[0]),
                                           p ? own : variant_of(row, &v->sides[1]));
        drifted &=
            own && (own->flags & SD_ITEM_MAY_DRIFT) && vote->sides[p].kind == SD_DIFFERENT_VALUE;
    }
    vote->dispute.is_tensor = row->flags & SD_ITEM_TENSOR;
    census->summary.different_tensors += vote->dispute.is_tensor;
    if (!holds_tensors)
        v->counts.other_values++;
    else if (drifted)
        v->counts.statistics++;
    else
        v->counts.other_tensors++;
    return true;
}

/* Keys that a listing spells alike, such as (1, 2) and '(1, 2)', share a row. Each gets a vote of
 * its own, unless an input is a listing and so cannot tell them apart. */
static bool vote_on_each_key(voter *v, size_t index, bool holds_tensors)
{
    const sd_census *census = v->census;
    if (census->summary.tensors_only && !(census->rows.items[index].flags & SD_ITEM_SLICE))
        return vote_on_values(v, index, 0, holds_tensors);
    bool ok = true;
    for (size_t c = 0; c < census->columns.count && ok; c++) {
        sd_cell cell = cell_at(census, index, c);
        bool done = !cell.variant;
        for (size_t before = c; before-- > 0 && !done;) {
            sd_cell other = cell_at(census, index, before);
            done = other.variant && other.exact_key == cell.exact_key;
        }
        ok = done || vote_on_values(v, index, cell.exact_key, holds_tensors);
    }
    return ok;
}

/* Keys on which the inputs are divided in the same way make one dispute. */
static bool vote_on_wrappers(voter *v, size_t index)
{
    sd_census *census = v->census;
    sd_text key = {(const char *)v->choices, census->columns.count * sizeof *v->choices};
    for (size_t c = 0; c < census->columns.count; c++) {
        sd_cell cell = cell_at(census, index, c);
        v->choices[c] = cell.variant ? cell.wrappers : SD_NO_VOTE;
    }
    count_votes(v);
    if (v->side_count < 2)
        return true;
    size_t known = sd_map_get(&v->prefixes, key);
    sd_vote *vote = known != SD_ABSENT
                        ? &census->votes.items[known]
                        : add_vote(v, sd_path_parent(census->rows.items[index].path));
    if (!vote || vote->dispute.keys++ > 0)
        return vote != NULL;
    for (size_t p = 0; p < v->side_count; p++) {
        vote->sides[p].kind = SD_DIFFERENT_PREFIX;
        vote->sides[p].description = census->texts.items[v->sides[p].choice];
    }
    key.data = (const char *)vote->side_of;
    return sd_map_put(&v->prefixes, key, census->votes.count - 1) != NULL;
}

/* Whether the hidden members of a container count among all the inputs that have it. */
static bool hidden_count(const sd_row *container)
{
    bool count = true;
    for (sd_hidden_kind a = SD_HIDDEN_NONE; a <= SD_HIDDEN_LISTED; a++) {
        for (sd_hidden_kind b = SD_HIDDEN_NONE; b <= a; b++) {
            unsigned both = (unsigned)(SD_ITEM_HIDDEN_KIND << a | SD_ITEM_HIDDEN_KIND << b);
            count &= (container->flags & both) != both || sd_hidden_compare(a, b);
        }
    }
    return count;
}

/* NULL if the vote on a row covers all of it, or an earlier row's reason does. */
static const char *reason_to_pass_over(const sd_census *census, size_t index, bool holds_tensors)
{
    const sd_row *row = &census->rows.items[index];
    if (!holds_tensors || (index > 0 && census->rows.items[row->parent].unmatched))
        return NULL;
    return row->unmatched                     ? SD_UNMATCHED_HIDDEN
           : row->flags & SD_ITEM_PLACEHOLDER ? SD_PLACEHOLDER_REASON
                                              : NULL;
}

/* Gives each row its path, and passes being ignored down and holding tensors up. */
static bool prepare_rows(sd_census *census, bool *holds_tensors)
{
    sd_row *rows = census->rows.items;
    rows[0].path = census->selection;
    for (size_t i = 1; i < census->rows.count; i++) {
        const sd_row *parent = &rows[rows[i].parent];
        sd_path path = {
            .parent = parent->path, .key = rows[i].key, .length = sd_path_length(parent->path) + 1};
        rows[i].path = sd_arena_copy(&census->graph.arena, &path, sizeof path);
        if (!rows[i].path)
            return false;
        census->summary.ignored += (rows[i].flags & ~parent->flags & SD_ITEM_IGNORED) != 0;
        rows[i].flags |= parent->flags & SD_ITEM_IGNORED;
        rows[i].unmatched =
            parent->unmatched || (!(rows[i].flags & SD_ITEM_SHOWN) && !hidden_count(parent));
    }
    for (size_t i = census->rows.count; i-- > 0;) {
        holds_tensors[i] |= (rows[i].flags & (SD_ITEM_TENSOR | SD_ITEM_IGNORED)) == SD_ITEM_TENSOR;
        if (i > 0)
            holds_tensors[rows[i].parent] |= holds_tensors[i];
    }
    return true;
}

static bool vote_on_rows(voter *v)
{
    sd_census *census = v->census;
    bool *holds_tensors = calloc(census->rows.count + 1, sizeof *holds_tensors);
    bool ok = holds_tensors && prepare_rows(census, holds_tensors);
    for (size_t i = 0; i < census->rows.count && ok; i++) {
        const sd_row *row = &census->rows.items[i];
        unsigned flags = row->flags;
        sd_omission omission = {row->path,
                                .reason = reason_to_pass_over(census, i, holds_tensors[i])};
        ok = !omission.reason || SD_PUSH(&census->not_checked, omission);
        if (!ok || row->unmatched || (flags & SD_ITEM_IGNORED) ||
            (census->summary.tensors_only && !holds_tensors[i]))
            continue;
        size_t disputes = census->votes.count;
        v->has_lone_slice = v->has_shared_slice = false;
        ok = vote_on_each_key(v, i, holds_tensors[i]) &&
             (!v->has_lone_slice ||
              SD_PUSH(&census->not_checked,
                      (sd_omission){row->path, .reason = SD_OWN_SLICE_REASON}));
        census->summary.excused += (flags & SD_ITEM_EXCUSED) && census->votes.count == disputes;
        ok = ok && vote_on_wrappers(v, i);
    }
    free(holds_tensors);
    return ok;
}

/* Columns that differ only in what was not compared are on the same side of every dispute. */
static sd_status form_groups(voter *v, sd_error *err)
{
    sd_census *census = v->census;
    sd_digest *digests = calloc(census->columns.count, sizeof *digests);
    sd_buffer sides = {0};
    sd_map first_alike = {0};
    sd_status status = digests ? SD_OK : sd_fail_memory(err);
    for (size_t c = 0; c < census->columns.count && status == SD_OK; c++) {
        sides.size = 0;
        for (size_t i = 0; i < census->votes.count; i++)
            sd_buffer_add_le(&sides, census->votes.items[i].side_of[c], sizeof(uint32_t));
        status = sd_digest_buffer(&digests[c], &sides, err);
        const size_t *first =
            sd_map_put(&first_alike, (sd_text){(const char *)&digests[c], sizeof *digests}, c);
        v->choices[c] = first ? (uint32_t)*first : 0;
        status = first ? status : sd_fail_memory(err);
    }
    if (status == SD_OK)
        count_votes(v);
    for (size_t c = 0; c < census->columns.count && status == SD_OK; c++) {
        sd_column *column = &census->columns.items[c];
        column->group = v->choices[c];
        census->summary.outliers += column->is_outlier ? column->inputs : 0;
    }
    census->summary.groups = v->side_count;
    sd_map_free(&first_alike);
    sd_buffer_free(&sides);
    free(digests);
    return status;
}

sd_status sd_census_finish(sd_census *census, sd_error *err)
{
    size_t columns = census->columns.count;
    if (census->closed || columns == 0)
        return sd_fail(err, SD_ERR_ARGUMENT, "the census is closed, or has no inputs");
    census->closed = true;
    size_t most_choices = sd_max(columns, census->texts.count);
    for (size_t i = 0; i < census->rows.count; i++)
        most_choices = sd_max(most_choices, census->rows.items[i].variant_count + 1);
    voter v = {.census = census,
               .choices = calloc(columns, sizeof *v.choices),
               .sides = calloc(columns, sizeof *v.sides),
               .side_by_choice = calloc(most_choices, sizeof *v.side_by_choice)};
    sd_status status = v.choices && v.sides && v.side_by_choice && vote_on_rows(&v)
                           ? form_groups(&v, err)
                           : sd_fail_memory(err);
    census->summary.inputs = census->inputs.count;
    census->summary.verdict = census->votes.count ? sd_verdict_of(v.counts) : SD_VERDICT_EQUAL;
    free(v.choices);
    free(v.sides);
    free(v.side_by_choice);
    sd_map_free(&v.prefixes);
    return status;
}
