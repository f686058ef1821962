/* What each kind of step does to the tensors that it matched. */
#include "edit/recipe/apply.h"
#include "numeric/arithmetic.h"
#include "tensor/lazy/rearranged.h"
#include "tensor/reduce.h"

#define REFUSE(a, err, ...) \
    sd_weights_fail(&(a)->weights, err, SD_ERR_CONFLICT, SD_CHECK_STEP, __VA_ARGS__)

static const json_t *field(const sd_applying *a, const char *name)
{
    return json_object_get(a->step->json, name);
}

static sd_status read_field(int64_t *number, sd_applying *a, const char *name, int64_t least,
                            sd_error *err)
{
    return sd_step_number(number, a, name, field(a, name), least, err);
}

/* A negative dimension counts from the end, as in PyTorch. */
static sd_status read_dim(size_t *dim, sd_applying *a, const json_t *value, const sd_match *match,
                          sd_error *err)
{
    int64_t rank = match->entry->tensor->rank + (a->step->op == SD_OP_STACK);
    int64_t given = (int64_t)*dim;
    sd_status status = sd_step_number(&given, a, "dim", value, INT64_MIN, err);
    if (status == SD_OK && (given >= rank || given < -rank))
        return REFUSE(a, err, "%s has no dimension %" PRId64, SD_MATCH_LABEL(match), given);
    *dim = (size_t)(given < 0 ? given + rank : given);
    return status;
}

/* Makes an entry the step's result number `which`, or `index` of an unstack. */
static sd_status give(sd_applying *a, sd_named *entry, const sd_match *match, size_t which,
                      int64_t index, const sd_tensor *tensor, sd_error *err)
{
    if (!entry)
        return sd_fail_memory(err);
    sd_status status = sd_weights_set(&a->weights, entry, tensor, sd_op_name(a->step->op), err);
    return status == SD_OK ? sd_step_name(a, entry, match, which, index, err) : status;
}

static sd_status transpose(sd_applying *a, const sd_match *match, size_t dim, sd_error *err)
{
    const sd_tensor *tensor = match->entry->tensor;
    const json_t *dims = field(a, "dims");
    if (tensor->rank != 2 && !dims && !field(a, "dim"))
        return REFUSE(a, err, "%s is no matrix, and the step gives no \"dims\"",
                      SD_MATCH_LABEL(match));
    size_t other = dim + 1;
    sd_status status = read_dim(&dim, a, json_array_get(dims, 0), match, err);
    if (status == SD_OK)
        status = read_dim(&other, a, json_array_get(dims, 1), match, err);
    return status == SD_OK ? give(a, match->entry, match, 0, 0,
                                  sd_swap_dimensions(&a->weights.pool, tensor, dim, other), err)
                           : status;
}

static sd_status rope(sd_applying *a, const sd_match *match, size_t dim, sd_error *err)
{
    const sd_tensor *tensor = match->entry->tensor;
    int64_t size = 0;
    sd_status status = read_field(&size, a, "head_size", 2, err);
    if (status != SD_OK)
        return status;
    if (size < 2 || size % 2 != 0 || tensor->shape[dim] % size != 0)
        return REFUSE(a, err, "dimension %zu of %s is no series of heads of the even size %" PRId64,
                      dim, SD_MATCH_LABEL(match), size);
    int64_t rows = a->step->is_reversed ? 2 : size / 2;
    return give(a, match->entry, match, 0, 0,
                sd_interleave(&a->weights.pool, tensor, dim, rows, size / rows), err);
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

typedef struct division {
    int64_t groups;
    int64_t *sizes; /* of each part, within one group */
    bool is_exact;
} division;

/* Divides a dimension of this size by the step's "groups" and "parts". */
static sd_status divide(division *out, sd_applying *a, size_t count, int64_t size, sd_error *err)
{
    *out = (division){1, sd_arena_alloc(&a->weights.pool.arena, count * sizeof(int64_t)), true};
    sd_status status =
        out->sizes ? read_field(&out->groups, a, "groups", 1, err) : sd_fail_memory(err);
    int64_t divisor = 0;
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        out->sizes[i] = 1;
        status = sd_step_number(&out->sizes[i], a, "parts", json_array_get(field(a, "parts"), i), 1,
                                err);
        divisor = common_divisor(out->sizes[i], divisor);
    }
    if (status != SD_OK || divisor == 0)
        return status;
    int64_t units = 0;
    for (size_t i = 0; i < count; i++)
        out->is_exact &= !__builtin_add_overflow(units, out->sizes[i] / divisor, &units);
    out->is_exact = out->is_exact && size % out->groups == 0 && size / out->groups % units == 0;
    for (size_t i = 0; i < count && out->is_exact; i++)
        out->sizes[i] = out->sizes[i] / divisor * (size / out->groups / units);
    return SD_OK;
}

/* "2:1:1 in 4 groups", for a step whose numbers were read before. */
static sd_path_label describe_division(const sd_applying *a, size_t count, int64_t groups)
{
    sd_path_label label;
    sd_line line = sd_line_start(label.text, sizeof label.text);
    for (size_t i = 0; i < count; i++) {
        int64_t part = 1;
        if (field(a, "parts"))
            sd_evaluate_size(&part, json_array_get(field(a, "parts"), i), a->config);
        sd_line_printf(&line, "%s%" PRId64, i ? ":" : "", part);
    }
    if (groups > 1)
        sd_line_printf(&line, " in %" PRId64 " groups", groups);
    sd_line_finish(&line);
    return label;
}

/* The entry for a further piece of a tensor, after the one before. */
static sd_named *add_piece(sd_applying *a, sd_named *before)
{
    sd_named *piece = sd_weights_add(&a->weights, before);
    if (piece) {
        piece->depth = before->depth - 1;
        piece->is_lossy = before->is_lossy;
    }
    return piece;
}

static sd_status split(sd_applying *a, const sd_match *match, size_t dim, sd_error *err)
{
    const sd_tensor *whole = match->entry->tensor;
    size_t count = a->step->to.count;
    division d;
    sd_status status = divide(&d, a, count, whole->shape[dim], err);
    if (status == SD_OK && !d.is_exact)
        return REFUSE(a, err, "dimension %zu of %s cannot be divided into the parts %s", dim,
                      SD_MATCH_LABEL(match), describe_division(a, count, d.groups).text);
    sd_named *entry = match->entry;
    int64_t start = 0;
    for (size_t i = 0; i < count && status == SD_OK; start += d.sizes[i++]) {
        entry = i ? add_piece(a, entry) : entry;
        status = give(a, entry, match, i, 0,
                      sd_narrow(&a->weights.pool, whole, dim, d.groups, start, d.sizes[i]), err);
    }
    return status;
}

static sd_status unstack(sd_applying *a, const sd_match *match, size_t dim, sd_error *err)
{
    const sd_tensor *whole = match->entry->tensor;
    if (whole->shape[dim] == 0)
        return REFUSE(a, err, "%s has no slices", SD_MATCH_LABEL(match));
    sd_named *entry = match->entry;
    sd_status status = SD_OK;
    for (int64_t i = 0; i < whole->shape[dim] && status == SD_OK; i++) {
        entry = i ? add_piece(a, entry) : entry;
        status = give(a, entry, match, 0, i, sd_take_slice(&a->weights.pool, whole, dim, i), err);
    }
    return status;
}

/* The places must be 0, 1, 2 and so on: a gap means that a tensor is missing. */
static sd_status check_places(sd_applying *a, const sd_match *group, size_t count, sd_error *err)
{
    bool is_join = a->step->op == SD_OP_JOIN;
    size_t place = 0;
    while (place < count && group[place].place == place)
        place++;
    if (place == (is_join ? a->step->from.count : count) && place == count)
        return SD_OK;
    if (place < count && group[place].place < place)
        return REFUSE(a, err, "'%s' and '%s' would take the same place", group[place - 1].key.data,
                      group[place].key.data);
    if (is_join)
        return REFUSE(a, err, "%s has no partner '%s'", SD_MATCH_LABEL(group),
                      a->step->from.items[place].text);
    return REFUSE(a, err, "there is %s, but no such key with the index %zu",
                  SD_MATCH_LABEL(&group[place]), place);
}

/* Only the dimension `free` may differ. */
static sd_status check_alike(sd_applying *a, const sd_match *first, const sd_match *other,
                             size_t free, sd_error *err)
{
    const sd_tensor *x = first->entry->tensor;
    const sd_tensor *y = other->entry->tensor;
    bool alike = x->rank == y->rank && x->dtype == y->dtype;
    for (size_t d = 0; d < x->rank && alike; d++)
        alike = d == free || x->shape[d] == y->shape[d];
    return alike ? SD_OK
                 : REFUSE(a, err, "%s of %s does not go together with %s of %s",
                          SD_MATCH_LABEL(first), sd_dtype_name(x->dtype), SD_MATCH_LABEL(other),
                          sd_dtype_name(y->dtype));
}

/* Whether a tensor like this one could have that size in a dimension. */
static bool can_grow(const sd_tensor *tensor, size_t dim, int64_t size)
{
    int64_t bytes = (int64_t)sd_dtype_size(tensor->dtype);
    bool overflow = false;
    for (size_t d = 0; d < tensor->rank; d++)
        overflow |= __builtin_mul_overflow(
            bytes, sd_max(1, (uint64_t)(d == dim ? size : tensor->shape[d])), &bytes);
    return !overflow;
}

/* The sizes must be the stated ones, or the step's inverse would cut elsewhere. */
static sd_status check_division(int64_t *groups, sd_applying *a, const sd_match *group,
                                size_t count, size_t dim, int64_t total, sd_error *err)
{
    division d;
    sd_status status = divide(&d, a, count, total, err);
    *groups = d.groups;
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        if (d.is_exact && d.sizes[i] * d.groups == group[i].entry->tensor->shape[dim])
            continue;
        char text[600];
        sd_line all = sd_line_start(text, sizeof text);
        for (size_t j = 0; j < count; j++) {
            sd_line_printf(&all, "%s", j ? ", " : "");
            sd_line_add(&all, sd_text_of(SD_MATCH_LABEL(&group[j])));
        }
        return REFUSE(a, err, "dimension %zu of %s does not have the \"parts\" %s", dim,
                      sd_line_finish(&all), describe_division(a, count, d.groups).text);
    }
    return status;
}

/* A stack is a join along a new dimension. */
static sd_status join(sd_applying *a, const sd_match *group, size_t count, size_t dim,
                      sd_error *err)
{
    sd_pool *pool = &a->weights.pool;
    bool is_stack = a->step->op == SD_OP_STACK;
    const sd_tensor **parts = sd_arena_alloc(&pool->arena, count * sizeof *parts);
    sd_named *result = group->entry;
    sd_status status = parts ? check_places(a, group, count, err) : sd_fail_memory(err);
    int64_t total = 0;
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        const sd_named *entry = group[i].entry;
        status = check_alike(a, group, &group[i], is_stack ? SD_ABSENT : dim, err);
        if (status != SD_OK)
            break;
        parts[i] = is_stack ? sd_repeat(pool, entry->tensor, dim, 1) : entry->tensor;
        if (!parts[i])
            return sd_fail_memory(err);
        if (__builtin_add_overflow(total, parts[i]->shape[dim], &total) ||
            !can_grow(parts[i], dim, total))
            return REFUSE(a, err, "the result of %s would be too large", SD_MATCH_LABEL(group));
        result->depth = (unsigned)sd_max(result->depth, entry->depth);
        result->is_lossy |= entry->is_lossy;
    }
    int64_t groups = 1;
    if (status == SD_OK && !is_stack)
        status = check_division(&groups, a, group, count, dim, total, err);
    return status == SD_OK
               ? give(a, result, group, 0, 0, sd_join(pool, parts, count, dim, groups), err)
               : status;
}

/* The mean of the slices along dim, as one slice in memory. */
static sd_status find_mean(const sd_tensor **mean, sd_pool *pool, const sd_tensor *tensor,
                           size_t dim, sd_error *err)
{
    const sd_tensor *like = sd_take_slice(pool, tensor, dim, 0);
    void *rounded = like ? malloc(sd_tensor_size(like) + 1) : NULL;
    double *sums = NULL;
    sd_source *source = NULL;
    sd_status status = rounded ? sd_sum_slices(&sums, tensor, dim, err) : sd_fail_memory(err);
    if (status == SD_OK) {
        sd_divide_numbers(sums, (double)tensor->shape[dim], like->count);
        sd_round_numbers(sd_fastest_floats(), sums, tensor->dtype, rounded, like->count);
        status = sd_source_copy(&source, "memory", rounded, sd_tensor_size(like), err);
    }
    if (status == SD_OK)
        *mean = sd_pool_wrap(pool, like, like->dtype, sd_bytes_range(source, 0, source->size));
    sd_source_release(source);
    free(sums);
    free(rounded);
    return status;
}

static sd_status resize(sd_applying *a, const sd_match *match, size_t dim, sd_error *err)
{
    sd_pool *pool = &a->weights.pool;
    const sd_tensor *tensor = match->entry->tensor;
    int64_t size = 0;
    sd_status status = read_field(&size, a, "size", 1, err);
    if (status != SD_OK)
        return status;
    match->entry->is_lossy = true;
    if (size <= tensor->shape[dim])
        return give(a, match->entry, match, 0, 0, sd_narrow(pool, tensor, dim, 1, 0, size), err);
    if (tensor->count == 0 || !sd_can_round_to(tensor->dtype) || !can_grow(tensor, dim, size))
        return REFUSE(a, err, "%s of %s cannot be extended to %" PRId64 " with a mean",
                      SD_MATCH_LABEL(match), sd_dtype_name(tensor->dtype), size);
    uint64_t added = sd_tensor_size(tensor) / (uint64_t)tensor->shape[dim] *
                     (uint64_t)(size - tensor->shape[dim]);
    if (added > a->edit.checkpoint->options.max_expansion)
        return sd_fail_with(err, SD_CAUSE_MAX_EXPANSION,
                            "%s: %s: %s would grow by %" PRIu64 " bytes", a->edit.checkpoint->name,
                            a->weights.context, SD_MATCH_LABEL(match), added);
    const sd_tensor **mean = sd_pool_result(pool, "mean", dim, &tensor, 1);
    status = !mean ? sd_fail_memory(err) : *mean ? SD_OK : find_mean(mean, pool, tensor, dim, err);
    if (status != SD_OK)
        return status;
    const sd_tensor *parts[] = {tensor, sd_repeat(pool, *mean, dim, size - tensor->shape[dim])};
    return give(a, match->entry, match, 0, 0, sd_join(pool, parts, 2, dim, 1), err);
}

static sd_status change(sd_applying *a, const sd_match *group, size_t count, sd_error *err)
{
    if (a->step->op == SD_OP_RENAME)
        return sd_step_name(a, group->entry, group, 0, 0, err);
    size_t dim = 0;
    sd_status status = read_dim(&dim, a, field(a, "dim"), group, err);
    if (status != SD_OK)
        return status;
    switch (a->step->op) {
    case SD_OP_TRANSPOSE:
        return transpose(a, group, dim, err);
    case SD_OP_SPLIT:
        return split(a, group, dim, err);
    case SD_OP_UNSTACK:
        return unstack(a, group, dim, err);
    case SD_OP_ROPE:
        return rope(a, group, dim, err);
    case SD_OP_RESIZE:
        return resize(a, group, dim, err);
    default:
        return join(a, group, count, dim, err);
    }
}

sd_status sd_run_step(sd_applying *a, const sd_match *group, size_t count, sd_error *err)
{
    if (a->step->op == SD_OP_DROP)
        return sd_edit_log(&a->edit, SD_CHANGE_DROPPED, a->weights.container->path, group->key,
                           sd_text_of(""), err);
    /* "shape" is that of the written step's result, which its inverse starts from. */
    const sd_named *entry = group->entry;
    sd_status status =
        a->step->is_reversed ? sd_step_check_shape(a, group->key, entry->tensor, err) : SD_OK;
    if (status == SD_OK)
        status = change(a, group, count, err);
    return status == SD_OK && !a->step->is_reversed
               ? sd_step_check_shape(a, entry->key, entry->tensor, err)
               : status;
}
