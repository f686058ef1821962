/* PyTorch stores a weight W of a module M in two ways, by its hooks and by its parametrizations:
 *
 *     weight norm     M.W_g, M.W_v              M.parametrizations.W.{original0, original1}
 *     spectral norm   M.W_orig, M.W_u, M.W_v    M.parametrizations.W.{original, 0._u, 0._v}
 *     mask            M.W_orig, M.W_mask        M.parametrizations.W.{original, 0.mask}
 */
#include "edit/data/fold.h"
#include "tensor/lazy/normalized.h"
#include "tensor/lazy/scaled.h"
#include "tensor/lazy/summed.h"

#include <math.h>

#define PARAMETRIZATIONS "parametrizations."

static const char CHECK_PARTS[] = "Check that these tensors belong together.";

/* The main tensor's ending, and those of up to two partners. */
typedef const char *const spelling[3];

typedef struct group {
    sd_named *main;
    sd_named *partners[2];
    sd_text key; /* of the plain weight */
} group;

static bool find_partners(group *g, sd_weights *w, sd_named *entry, spelling endings)
{
    if (!sd_text_ends(entry->key, endings[0]))
        return false;
    *g = (group){entry, .key = {entry->key.data, entry->key.size - strlen(endings[0])}};
    for (size_t i = 0; i < 2 && endings[i + 1]; i++) {
        g->partners[i] = sd_weights_find(w, g->key, endings[i + 1]);
        if (!g->partners[i])
            return false;
    }
    g->key = sd_weights_text(w, g->key, "");
    return true;
}

static bool find_group(group *g, sd_weights *w, sd_named *entry, spelling by_hook,
                       spelling parametrized)
{
    if (find_partners(g, w, entry, by_hook))
        return true;
    const char *dot = find_partners(g, w, entry, parametrized) ? sd_text_last(g->key, '.') : NULL;
    sd_text module = {entry->key.data, dot ? (size_t)(dot + 1 - g->key.data) : 0};
    if (!dot || !sd_ends_in_component(module, PARAMETRIZATIONS))
        return false;
    module.size -= strlen(PARAMETRIZATIONS);
    g->key = sd_weights_text(w, module, dot + 1);
    return true;
}

static sd_status need_floats(const sd_weights *w, const group *g, sd_error *err)
{
    sd_status status = sd_weights_need_floats(w, g->main, err);
    for (size_t i = 0; i < 2 && g->partners[i] && status == SD_OK; i++)
        status = sd_weights_need_floats(w, g->partners[i], err);
    return status;
}

static sd_status fail_shapes(const sd_weights *w, const group *g, sd_error *err)
{
    const sd_named *second = g->partners[1];
    return sd_weights_fail(w, err, SD_ERR_CONFLICT, CHECK_PARTS, "%s does not fit %s%s%s",
                           SD_LABEL(g->main), SD_LABEL(g->partners[0]), second ? " and " : "",
                           second ? SD_LABEL(second) : "");
}

static sd_status finish(sd_weights *w, const group *g, sd_bytes *bytes, const char *how,
                        sd_error *err)
{
    const sd_tensor *old = g->main->tensor;
    for (size_t i = 0; i < 2 && g->partners[i]; i++)
        sd_weights_remove(w, g->partners[i]);
    g->main->is_lossy = true;
    sd_status status =
        sd_weights_set(w, g->main, sd_pool_wrap(&w->pool, old, old->dtype, bytes), how, err);
    return status == SD_OK ? sd_weights_rename(w, g->main, g->key, err) : status;
}

sd_status sd_fold_mask(sd_folding *f, sd_named *entry, sd_error *err)
{
    sd_weights *w = &f->weights;
    group g;
    if (!find_group(&g, w, entry, (spelling){"_orig", "_mask"}, (spelling){".original", ".0.mask"}))
        return SD_OK;
    sd_status status = sd_weights_need_floats(w, entry, err);
    if (status == SD_OK)
        status = sd_weights_need_tensor(w, g.partners[0], err);
    if (status != SD_OK)
        return status;
    const sd_tensor *mask = g.partners[0]->tensor;
    sd_family family = sd_dtype_describe(mask->dtype)->family;
    if (!sd_tensor_same_shape(entry->tensor, mask) ||
        (family != SD_FAMILY_FLOAT && family != SD_FAMILY_INTEGER))
        return fail_shapes(w, &g, err);
    sd_blocks each = {1, mask->count, 1, 1};
    return finish(w, &g, sd_scale_bytes(entry->tensor, mask, each, entry->tensor->dtype),
                  "pruning mask", err);
}

/* The magnitudes have the size 1 in every dimension but one. SD_ABSENT if they do not fit. */
static size_t dim_of_magnitudes(const sd_tensor *magnitudes, const sd_tensor *weight)
{
    if (magnitudes->count == 1)
        return weight->rank;
    for (size_t d = 0; d < weight->rank && magnitudes->rank == weight->rank; d++) {
        if (magnitudes->shape[d] == weight->shape[d] &&
            (uint64_t)magnitudes->shape[d] == magnitudes->count)
            return d;
    }
    return SD_ABSENT;
}

sd_status sd_fold_weight_norm(sd_folding *f, sd_named *entry, sd_error *err)
{
    sd_weights *w = &f->weights;
    group g;
    if (!find_group(&g, w, entry, (spelling){"_v", "_g"}, (spelling){".original1", ".original0"}))
        return SD_OK;
    /* RWKV has unrelated parameters such as time_mix_g and time_mix_v. */
    const char *dot = sd_text_last(g.key, '.');
    if (sd_text_ends(entry->key, "_v") && !strstr(dot ? dot : g.key.data, "weight") &&
        !sd_ends_in_component(g.key, "bias"))
        return SD_OK;
    sd_status status = need_floats(w, &g, err);
    if (status != SD_OK)
        return status;
    const sd_tensor *weight = entry->tensor;
    const sd_tensor *magnitudes = g.partners[0]->tensor;
    size_t dim = dim_of_magnitudes(magnitudes, weight);
    if (dim == SD_ABSENT)
        return fail_shapes(w, &g, err);
    return finish(w, &g,
                  sd_normalize_bytes(weight, magnitudes, sd_axis_of(weight, dim), weight->dtype),
                  "weight norm", err);
}

/* What the vectors u and v give if a dimension is the one of the matrix's rows. */
typedef struct reading {
    size_t dim;
    double norm;       /* u * W * v */
    bool is_converged; /* u points along W * v, as it does after the power iteration */
} reading;

typedef struct readings {
    reading items[SD_MAX_RANK];
    size_t count;
} readings;

static sd_status add_reading(readings *all, const sd_tensor *weight, size_t dim, const double *u,
                             const double *v, sd_error *err)
{
    double *product;
    double norm = 0;
    double squares = 0;
    sd_status status = sd_multiply_slices(&product, weight, dim, v, err);
    for (int64_t i = 0; i < weight->shape[dim] && status == SD_OK; i++) {
        norm += u[i] * product[i];
        squares += product[i] * product[i];
    }
    free(product);
    all->items[all->count++] = (reading){dim, norm, norm > 0.99 * sqrt(squares)};
    return status;
}

static sd_status find_readings(readings *all, const group *g, sd_error *err)
{
    const sd_tensor *weight = g->main->tensor;
    uint64_t rows = g->partners[0]->tensor->count;
    double *u = NULL;
    double *v = NULL;
    if (weight->count == 0 || rows == 0 || weight->count / rows != g->partners[1]->tensor->count)
        return SD_OK;
    sd_status status = sd_read_doubles(&u, g->partners[0]->tensor, err);
    if (status == SD_OK)
        status = sd_read_doubles(&v, g->partners[1]->tensor, err);
    for (size_t d = 0; d < weight->rank && status == SD_OK; d++) {
        if ((uint64_t)weight->shape[d] == rows)
            status = add_reading(all, weight, d, u, v, err);
    }
    free(u);
    free(v);
    return status;
}

/* PyTorch's default is 0, but 1 for a transposed convolution. NULL if that leaves a choice. */
static const reading *choose_reading(const sd_folding *f, const readings *all, size_t rank)
{
    const reading *first = &all->items[0];
    const reading *converged = NULL;
    const reading *given = NULL;
    size_t converged_count = 0;
    bool all_agree = true;
    for (const reading *r = first; r < first + all->count; r++) {
        converged = r->is_converged ? r : converged;
        converged_count += r->is_converged;
        given = f->how.has_spectral_dim && f->how.spectral_dim == r->dim ? r : given;
        all_agree &= fabs(r->norm - first->norm) <= 1e-9 * fabs(first->norm);
    }
    if (converged_count == 1)
        return converged;
    if (given)
        return given;
    return all->count == 1 || all_agree || rank == 2 || (first->dim < 2 && first[1].dim >= 2)
               ? first
               : NULL;
}

sd_status sd_fold_spectral_norm(sd_folding *f, sd_named *entry, sd_error *err)
{
    sd_weights *w = &f->weights;
    group g;
    if (!find_group(&g, w, entry, (spelling){"_orig", "_u", "_v"},
                    (spelling){".original", ".0._u", ".0._v"}))
        return SD_OK;
    readings all = {0};
    sd_status status = need_floats(w, &g, err);
    if (status == SD_OK)
        status = find_readings(&all, &g, err);
    if (status != SD_OK || all.count == 0)
        return status == SD_OK ? fail_shapes(w, &g, err) : status;
    const reading *chosen = choose_reading(f, &all, entry->tensor->rank);
    if (!chosen)
        return sd_fail_with(err, SD_CAUSE_NO_SPECTRAL_DIM,
                            "%s: it does not show along which dimension %s has its spectral norm",
                            w->checkpoint->name, SD_LABEL(entry));
    if (chosen->norm == 0 || !isfinite(chosen->norm))
        return sd_weights_fail(w, err, SD_ERR_CONFLICT, "Check that tensor for zeros and NaNs.",
                               "the spectral norm of '%s' is %g", entry->key.data, chosen->norm);
    return finish(w, &g, sd_sum_bytes(&entry->tensor, &(double){1}, 1, chosen->norm),
                  "spectral norm", err);
}
