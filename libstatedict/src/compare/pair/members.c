/* Walks two descriptions side by side. Where members have no names that mean anything to a user (a
 * list of numbers, a set, an array), the value counts as a whole and differs at most once. */
#include "compare/equal.h"
#include "compare/ignore.h"
#include "compare/pair/diff.h"
#include "compare/pairing.h"
#include "compare/slices.h"
#include "tensor/layout.h"
#include "view/model.h"

typedef struct pair {
    const sd_node *a;
    const sd_node *b;
    const sd_path *path;
} pair;

typedef struct level {
    pair values;
    const sd_node *members[2];
    size_t *partners; /* for each member of a; NULL if they pair by position */
    size_t next;
} level;

typedef struct walker {
    sd_diff *diff;
    SD_VECTOR(level) levels;
    sd_arena keys;
    /* By the ids of two containers. On the way to a named value it says whether they are open, and
     * so would make a cycle; within a whole, which whole last compared them. */
    sd_map met;
    /* The value that is being compared as a whole, from the level whole_depth on. */
    pair whole;
    size_t whole_depth;
    size_t whole_number;
} walker;

enum { CLOSED, OPEN, FIRST_WHOLE };

static const sd_checkpoint *checkpoint_of(const walker *w)
{
    return w->diff->containers[0]->checkpoint;
}

static size_t *meeting(walker *w, const pair *values)
{
    uint32_t ids[] = {values->a->id, values->b->id};
    sd_text key = {(const char *)ids, sizeof ids};
    if (sd_map_get(&w->met, key) == SD_ABSENT)
        key.data = sd_arena_copy(&w->keys, ids, sizeof ids);
    return key.data ? sd_map_put(&w->met, key, CLOSED) : NULL;
}

static void leave_level(walker *w)
{
    level *top = &w->levels.items[--w->levels.count];
    size_t *state = w->whole.a ? NULL : meeting(w, &top->values);
    if (state)
        *state = CLOSED;
    free(top->partners);
    if (w->levels.count == w->whole_depth)
        w->whole.a = NULL;
}

/* Within a whole, the first difference settles it. */
static sd_status differ(walker *w, sd_difference_kind kind, pair values, const char *remark,
                        sd_error *err)
{
    if (w->whole.a) {
        values = w->whole;
        kind = SD_DIFFERENT_VALUE;
        remark = NULL;
        while (w->whole.a)
            leave_level(w);
    }
    sd_difference *difference = sd_diff_add(w->diff, kind, values.path, values.a, values.b);
    if (difference)
        difference->remark = remark;
    return difference ? SD_OK : sd_fail_memory(err);
}

static sd_status pass_over(walker *w, const sd_path *path, const char *reason, sd_error *err)
{
    sd_omission omission = {.path = path, .reason = reason};
    return SD_PUSH(&w->diff->not_checked, omission) ? SD_OK : sd_fail_memory(err);
}

/* A listing from version 0.1 says nothing of a container whose tensors are all hidden. */
static sd_status differ_by_absence(walker *w, pair values, sd_error *err)
{
    const sd_container *container =
        sd_container_of(w->diff->containers[!values.a], values.a ? values.a : values.b);
    if (w->diff->summary.by_hash && container && !container->shows_tensors && !container->is_hidden)
        return pass_over(w, values.path, SD_UNMATCHED_HIDDEN, err);
    return differ(w, values.a ? SD_ONLY_IN_A : SD_ONLY_IN_B, values, NULL, err);
}

/* The dense form of a large graph or embedding may have more zeros than could ever be compared. */
static sd_status compare_sparse(bool *settled, walker *w, pair values, sd_error *err)
{
    static const uint64_t large = UINT64_C(1) << 26;
    static const uint64_t too_large = UINT64_C(1) << 36;
    const sd_tensor *a = sd_comparable_tensor(values.a);
    const sd_tensor *b = sd_comparable_tensor(values.b);
    *settled = false;
    if (!sd_is_sparse(a) || !sd_is_sparse(b) || sd_tensor_size(a) < large)
        return SD_OK;
    sd_status status = sd_same_parts(settled, a, b, false, err);
    if (status != SD_OK || *settled || sd_tensor_size(a) < too_large)
        return status;
    *settled = true;
    w->diff->summary.different_tensors++;
    return differ(w, SD_DIFFERENT_VALUE, values,
                  "the stored indices or values differ; too large to compare densely", err);
}

static sd_status compare_data(walker *w, pair values, sd_error *err)
{
    bool settled;
    sd_status status = compare_sparse(&settled, w, values, err);
    if (status != SD_OK || settled)
        return status;
    if (sd_spend_on_data(&w->diff->budgets[0], sd_comparable_tensor(values.a), err) != SD_OK ||
        sd_spend_on_data(&w->diff->budgets[1], sd_comparable_tensor(values.b), err) != SD_OK)
        return SD_ERR_LIMIT;
    sd_tensor_pair tensors = {values.path, values.a, values.b, .tally = SD_EMPTY_TALLY};
    return SD_PUSH(&w->diff->pairs, tensors) ? SD_OK : sd_fail_memory(err);
}

static sd_status compare_tensors(walker *w, pair values, sd_error *err)
{
    sd_diff *diff = w->diff;
    const sd_tensor *a = sd_comparable_tensor(values.a);
    const sd_tensor *b = sd_comparable_tensor(values.b);
    bool same_shape = sd_tensor_same_shape(a, b);
    diff->summary.tensors++;
    diff->parameter_paired |=
        sd_path_ends_in(values.path, "weight") || sd_path_ends_in(values.path, "bias");
    bool nested = same_shape || sd_is_nested(a) || sd_is_nested(b);
    sd_status status = same_shape ? sd_same_nesting(&same_shape, a, b, err) : SD_OK;
    if (status == SD_OK && same_shape && sd_is_placeholder(sd_path_key(values.path), a))
        status = pass_over(w, values.path, SD_PLACEHOLDER_REASON, err);
    if (status != SD_OK)
        return status;
    bool converts = diff->options.across_dtypes && sd_dtype_is(a->dtype, SD_FAMILY_FLOAT) &&
                    sd_dtype_is(b->dtype, SD_FAMILY_FLOAT) && a->dtype != b->dtype;
    bool comparable = a->dtype == b->dtype || converts;
    if (same_shape && comparable && sd_tensor_has_data(a) == sd_tensor_has_data(b)) {
        diff->summary.converted += converts;
        return sd_tensor_has_data(a) ? compare_data(w, values, err) : SD_OK;
    }
    diff->summary.different_tensors++;
    if (!same_shape)
        return differ(w, SD_DIFFERENT_SHAPE, values, nested ? "nested in different ways" : NULL,
                      err);
    if (!comparable)
        return differ(w, SD_DIFFERENT_DTYPE, values, NULL, err);
    return differ(w, SD_DIFFERENT_VALUE, values, "one is a meta tensor, without data", err);
}

static sd_status compare_leaves(walker *w, pair values, sd_error *err)
{
    sd_diff *diff = w->diff;
    sd_status status = sd_value_load(values.a, err);
    if (status == SD_OK)
        status = sd_value_load(values.b, err);
    if (status != SD_OK)
        return status;
    sd_tally tally = SD_EMPTY_TALLY;
    bool same = sd_same_leaves(values.a, values.b, &diff->tolerance, &tally);
    diff->summary.tolerated += tally.tolerated;
    bool are_names = w->whole.a && sd_is_string(values.a) && sd_is_string(values.b) &&
                     sd_holds_parameter_names(values.path);
    sd_difference where = {.path = values.path, .a = w->whole.a, .b = w->whole.b};
    if (!same && are_names &&
        !sd_diff_note_wrappers(diff, &where, values.a->text, values.b->text, &same))
        return sd_fail_memory(err);
    if (same)
        return SD_OK;
    bool measured = tally.count > 0 && !w->whole.a;
    status = differ(w, SD_DIFFERENT_VALUE, values, NULL, err);
    if (status == SD_OK && measured)
        sd_difference_set_tally(&diff->differences.items[diff->differences.count - 1], &tally);
    return status;
}

/* Sets *path to that of a member, or to NULL if the member is to be ignored. */
static sd_status member_path(const sd_path **path, walker *w, const level *at, size_t side,
                             size_t index, sd_error *err)
{
    const sd_diff_options *options = &w->diff->options;
    bool ignored = false;
    *path = sd_path_to_member(&w->diff->arena, at->values.path, at->members[side], index);
    sd_status status =
        *path ? sd_is_ignored(&ignored, options->ignore, options->ignore_count, *path, err)
              : sd_fail_memory(err);
    w->diff->summary.ignored += ignored;
    if (ignored)
        *path = NULL;
    return status;
}

/* Gives a level its hidden members, or else names those that hold tensors. */
static sd_status add_hidden(walker *w, level *next, sd_error *err)
{
    const sd_containers *const *all = w->diff->containers;
    const sd_container *own[] = {sd_container_of(all[0], next->values.a),
                                 sd_container_of(all[1], next->values.b)};
    if (!own[0] || !own[1])
        return SD_OK;
    level full = {next->values, .members = {own[0]->members, own[1]->members}};
    if (sd_hidden_compare(own[0]->hidden_kind, own[1]->hidden_kind)) {
        *next = full;
        return SD_OK;
    }
    sd_status status = SD_OK;
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = sd_value_count(own[side]->node);
             i < sd_value_count(full.members[side]) && status == SD_OK; i++) {
            const sd_node *value = sd_value_at(full.members[side], i);
            const sd_path *path = NULL;
            status = sd_spend_on_path(&w->diff->budgets[side], 0, err);
            if (status == SD_OK &&
                (sd_holds_tensors(all[side], value) || sd_comparable_tensor(value)))
                status = member_path(&path, w, &full, side, i, err);
            if (status == SD_OK && path)
                status = pass_over(w, path, SD_UNMATCHED_HIDDEN, err);
        }
    }
    return status;
}

static sd_status enter_level(walker *w, pair values, sd_error *err)
{
    const sd_containers *const *containers = w->diff->containers;
    level next = {values, {sd_view(values.a), sd_view(values.b)}, NULL, 0};
    bool has_tensors =
        sd_holds_tensors(containers[0], values.a) || sd_holds_tensors(containers[1], values.b);
    bool starts_whole = !w->whole.a && !has_tensors && sd_counts_as_whole(next.members[0]);
    bool in_whole = starts_whole || w->whole.a;
    w->whole_number += starts_whole;
    size_t mark = in_whole ? FIRST_WHOLE + w->whole_number : OPEN;
    size_t *state = meeting(w, &values);
    if (!state || !SD_RESERVE(&w->levels, w->levels.count + 1))
        return sd_fail_memory(err);
    if (*state == OPEN || *state == mark)
        return SD_OK;
    *state = mark;
    sd_status status = add_hidden(w, &next, err);
    if (status != SD_OK)
        return status;
    if (sd_spend(&w->diff->budgets[0], sd_weight(next.members[0]), err) != SD_OK ||
        sd_spend(&w->diff->budgets[1], sd_weight(next.members[1]), err) != SD_OK)
        return SD_ERR_LIMIT;
    if (w->levels.count >= checkpoint_of(w)->options.max_depth)
        return sd_fail_depth(err, checkpoint_of(w));
    if (!sd_is_sequence(next.members[0]) &&
        !(next.partners = calloc(sd_value_count(next.members[0]) + 1, sizeof *next.partners)))
        return sd_fail_memory(err);
    if (starts_whole) {
        w->whole = values;
        w->whole_depth = w->levels.count;
    }
    w->levels.items[w->levels.count++] = next;
    if (in_whole && next.members[0]->count != next.members[1]->count)
        return differ(w, SD_DIFFERENT_VALUE, values, NULL, err);
    return next.partners ? sd_pair_members(next.partners, next.members[0], next.members[1],
                                           has_tensors, &w->diff->budgets[0], err)
                         : SD_OK;
}

static sd_status compare(walker *w, pair values, sd_error *err)
{
    bool have_members = sd_has_items(sd_view(values.a)) && sd_has_items(sd_view(values.b));
    if ((!w->whole.a &&
         sd_spend_on_path(&w->diff->budgets[0], sd_path_size(values.path), err) != SD_OK) ||
        (!have_members &&
         sd_spend(&w->diff->budgets[0], sd_weight(sd_plain(values.a)), err) != SD_OK))
        return SD_ERR_LIMIT;
    sd_slice_place places[2];
    if (w->diff->options.replicas && !w->whole.a && !sd_stated_difference(values.a, values.b) &&
        sd_find_slice(&places[0], checkpoint_of(w), values.path, values.a) &&
        sd_find_slice(&places[1], w->diff->containers[1]->checkpoint, values.path, values.b)) {
        if (strcmp(places[0].text, places[1].text) != 0)
            return pass_over(w, values.path, SD_OWN_SLICE_REASON, err);
        values = (pair){sd_content_of_slice(values.a), sd_content_of_slice(values.b), values.path};
    }
    if (sd_comparable_tensor(values.a) && sd_comparable_tensor(values.b))
        return compare_tensors(w, values, err);
    sd_difference_kind stated = sd_stated_difference(values.a, values.b);
    if (stated) {
        w->diff->summary.tensors++;
        w->diff->summary.different_tensors++;
        return differ(w, stated, values, NULL, err);
    }
    if (!have_members)
        return compare_leaves(w, values, err);
    if (!sd_same_identity(values.a, values.b))
        return differ(w, SD_DIFFERENT_VALUE, values, "their types differ", err);
    return enter_level(w, values, err);
}

static sd_status finish_level(walker *w, sd_error *err)
{
    const level *at = &w->levels.items[w->levels.count - 1];
    size_t counts[] = {sd_value_count(at->members[0]), sd_value_count(at->members[1])};
    bool *paired = calloc(counts[1] + 1, sizeof *paired);
    sd_status status = paired ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < counts[0] && paired; i++)
        paired[sd_min(at->partners ? at->partners[i] : i, counts[1])] = true;
    /* In a whole the counts are equal, and each member of a has found its partner. */
    for (size_t i = 0; i < counts[1] && status == SD_OK && !w->whole.a; i++) {
        pair lone = {.b = sd_value_at(at->members[1], i)};
        if (!paired[i])
            status = member_path(&lone.path, w, at, 1, i, err);
        if (status == SD_OK && lone.path)
            status = sd_spend_on_path(&w->diff->budgets[1], sd_path_size(lone.path), err);
        if (status == SD_OK && lone.path)
            status = differ_by_absence(w, lone, err);
    }
    free(paired);
    leave_level(w);
    return status;
}

static sd_status note_renamed_key(walker *w, const level *at, size_t index, size_t partner,
                                  sd_error *err)
{
    const sd_node *a = sd_value_key(at->members[0], index);
    const sd_node *b = sd_value_key(at->members[1], partner);
    sd_difference where = {
        .path = at->values.path, .a = at->values.a, .b = at->values.b, .count = 1};
    bool same_bare;
    if (index >= sd_value_count(at->values.a) || !sd_is_string(a) || !sd_is_string(b) ||
        sd_text_equal(a->text, b->text) ||
        sd_diff_note_wrappers(w->diff, &where, a->text, b->text, &same_bare))
        return SD_OK;
    return sd_fail_memory(err);
}

static sd_status step(walker *w, sd_error *err)
{
    level *at = &w->levels.items[w->levels.count - 1];
    size_t index = at->next++;
    pair values = {.a = sd_value_at(at->members[0], index), .path = at->values.path};
    if (!values.a)
        return finish_level(w, err);
    size_t partner = at->partners ? at->partners[index] : index;
    values.b = sd_value_at(at->members[1], partner);
    if (!w->whole.a) {
        sd_status status = member_path(&values.path, w, at, 0, index, err);
        if (status != SD_OK || !values.path)
            return status;
    }
    if (!values.b &&
        sd_spend_on_path(&w->diff->budgets[0], sd_path_size(values.path), err) != SD_OK)
        return SD_ERR_LIMIT;
    if (!values.b)
        return differ_by_absence(w, values, err);
    sd_status status = note_renamed_key(w, at, index, partner, err);
    return status == SD_OK ? compare(w, values, err) : status;
}

sd_status sd_diff_walk(sd_diff *diff, const sd_node *a, const sd_node *b, const sd_path *path,
                       sd_error *err)
{
    walker w = {.diff = diff};
    sd_status status = compare(&w, (pair){a, b, path}, err);
    while (status == SD_OK && w.levels.count > 0)
        status = step(&w, err);
    while (w.levels.count > 0)
        leave_level(&w);
    free(w.levels.items);
    sd_map_free(&w.met);
    sd_arena_free(&w.keys);
    return status;
}
