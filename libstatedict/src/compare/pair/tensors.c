/* Compares the data of a diff's pairs of tensors, which agree in shape. */
#include "base/pieces.h"
#include "compare/equal.h"
#include "compare/pair/comparer.h"
#include "compare/pair/diff.h"
#include "tensor/elements.h"

/* Both sides' blocks together should stay in a core's own cache. */
enum { HALF_BLOCK = SD_BLOCK_SIZE / 2 };

typedef struct piece_result {
    sd_sum sums[2];
    sd_distance distance;
    uint64_t measured_from; /* the distance covers the piece from here on */
} piece_result;

typedef struct comparer {
    sd_diff *diff;
    sd_work work;
    sd_pieces pieces;
    bool *done;            /* by pair: a device has compared it */
    piece_result *results; /* by task; they are merged in order, so threads change no digit */
} comparer;

/* Pieces count the bytes of the wider side. */
static size_t width_of(const sd_tensor *a, const sd_tensor *b)
{
    return sd_max(sd_dtype_size(sd_tensor_dtype(a)), sd_dtype_size(sd_tensor_dtype(b)));
}

static uint64_t size_of(const sd_tensor *a, const sd_tensor *b)
{
    return a->dtype == b->dtype ? sd_min(sd_tensor_size(a), sd_tensor_size(b))
                                : sd_max(sd_tensor_size(a), sd_tensor_size(b));
}

static bool has_distance(const sd_tensor_pair *pair)
{
    sd_dtype dtype = sd_comparable_tensor(pair->a)->dtype;
    return sd_dtype_is(dtype, SD_FAMILY_FLOAT) || sd_dtype_is(dtype, SD_FAMILY_INTEGER);
}

/* Whether it sums a CRC, and of the very bytes that it gives. */
static bool sums_as_read(const sd_elements *side)
{
    return side->cursor.sum && !side->cursor.bytes->big_endian && !side->tensor->conj &&
           !side->tensor->neg;
}

/* With a tally it compares, and measures the distance only once that has a difference, so that
 * equal tensors cost nothing more. Without, it only measures. */
static sd_status read_range(comparer *c, sd_piece range, piece_result *result, sd_tally *tally,
                            char *a, sd_error *err)
{
    const sd_tensor_pair *pair = &c->diff->pairs.items[range.item];
    const sd_tensor *tensors[] = {sd_comparable_tensor(pair->a), sd_comparable_tensor(pair->b)};
    sd_dtype dtypes[] = {sd_tensor_dtype(tensors[0]), sd_tensor_dtype(tensors[1])};
    size_t width = width_of(tensors[0], tensors[1]);
    sd_elements sides[2];
    for (size_t i = 0; i < 2; i++) {
        size_t own = sd_dtype_size(dtypes[i]);
        sides[i] = sd_elements_open(tensors[i], range.start / width * own, range.end / width * own);
        if (tally)
            sd_elements_sum_into(&sides[i], &result->sums[i]);
    }
    /* As long as both sides have had the same bytes, one CRC serves both. */
    bool shares_crc = dtypes[0] == dtypes[1] && sums_as_read(&sides[0]) && sums_as_read(&sides[1]);
    if (shares_crc)
        sides[1].cursor.sum = NULL;
    char *b = a + HALF_BLOCK;
    sd_status status = SD_OK;
    for (uint64_t at = range.start; at < range.end && status == SD_OK; at += HALF_BLOCK) {
        size_t count = sd_min(range.end - at, HALF_BLOCK) / width;
        for (size_t i = 0; i < 2 && status == SD_OK; i++)
            status = sd_elements_next(&sides[i], i ? b : a, count * sd_dtype_size(dtypes[i]), err);
        if (status != SD_OK)
            break;
        bool differs = tally && dtypes[0] == dtypes[1] && memcmp(a, b, count * width) != 0;
        if (shares_crc) {
            uint32_t crc =
                differs ? sd_crc(result->sums[1].crc, b, count * width) : result->sums[0].crc;
            result->sums[1] = (sd_sum){crc, result->sums[0].size};
            sides[1].cursor.sum = differs ? &result->sums[1] : NULL;
            shares_crc = !differs;
        }
        if (tally && dtypes[0] != dtypes[1])
            sd_tally_add_values(tally, dtypes[0], a, dtypes[1], b, count, at / width,
                                &c->diff->tolerance);
        else if (differs)
            sd_tally_add(tally, dtypes[0], a, b, count, at / width, &c->diff->tolerance);
        if (tally && tally->count == 0)
            result->measured_from = at + count * width;
        else if (has_distance(pair))
            sd_distance_add(&result->distance, dtypes[0], a, dtypes[1], b, count);
        status = sd_work_advance(&c->work, tally ? count * width : 0, err);
    }
    sd_elements_close(&sides[0]);
    sd_elements_close(&sides[1]);
    return status;
}

static sd_status compare_piece(void *context, size_t task, void *scratch, sd_error *err)
{
    comparer *c = context;
    sd_piece piece = sd_pieces_at(&c->pieces, task);
    piece_result result = {.measured_from = piece.start};
    sd_tally tally = SD_EMPTY_TALLY;
    sd_status status = read_range(c, piece, &result, &tally, scratch, err);
    c->results[task] = result;
    if (tally.count > 0 || tally.tolerated > 0) {
        pthread_mutex_lock(&c->work.lock);
        sd_tally_merge(&c->diff->pairs.items[piece.item].tally, &tally);
        pthread_mutex_unlock(&c->work.lock);
    }
    return status;
}

static bool needs_distance(const sd_tensor_pair *pair)
{
    return pair->tally.count > 0 && has_distance(pair);
}

static sd_status measure_rest_of_piece(void *context, size_t task, void *scratch, sd_error *err)
{
    comparer *c = context;
    sd_piece piece = sd_pieces_at(&c->pieces, task);
    piece.end = c->results[task].measured_from;
    return needs_distance(&c->diff->pairs.items[piece.item]) && piece.start < piece.end
               ? read_range(c, piece, &c->results[task], NULL, scratch, err)
               : SD_OK;
}

static sd_status measure_distances(comparer *c, sd_error *err)
{
    sd_diff *diff = c->diff;
    size_t first = 0;
    while (first < diff->pairs.count && !needs_distance(&diff->pairs.items[first]))
        first++;
    size_t tasks = first < diff->pairs.count ? c->pieces.tasks : 0;
    sd_status status = sd_work_run(&c->work, tasks, measure_rest_of_piece, c, SD_BLOCK_SIZE, err);
    for (size_t task = 0; task < tasks && status == SD_OK; task++) {
        size_t item = sd_pieces_at(&c->pieces, task).item;
        sd_distance_merge(&diff->distances[item], &c->results[task].distance);
        if (needs_distance(&diff->pairs.items[item]))
            diff->pairs.items[item].distance = &diff->distances[item];
    }
    return status;
}

static sd_status check_crcs(comparer *c, sd_error *err)
{
    sd_sum sums[2] = {{0}};
    for (size_t task = 0; task < c->pieces.tasks; task++) {
        sd_piece piece = sd_pieces_at(&c->pieces, task);
        sd_tensor_pair *pair = &c->diff->pairs.items[piece.item];
        for (size_t side = 0; side < 2; side++) {
            sums[side] = piece.start ? sums[side] : (sd_sum){0};
            sd_sum_join(&sums[side], c->results[task].sums[side]);
            if (piece.end < c->pieces.items.items[piece.item].size)
                continue;
            const sd_tensor *tensor = sd_comparable_tensor(side ? pair->b : pair->a);
            sd_status status = sd_check_when_read(tensor, sd_min(piece.end, sd_tensor_size(tensor)),
                                                  sums[side], err);
            pair->damaged[side] = status == SD_ERR_CHECKSUM;
            c->diff->summary.damaged[side] += pair->damaged[side];
            if (status != SD_OK && !pair->damaged[side])
                return status;
        }
    }
    return SD_OK;
}

/* A difference explains itself better than an error does. Damage without one must not pass. */
static sd_status refuse_unseen_damage(const sd_diff *diff, sd_error *err)
{
    for (size_t i = 0; i < 2 * diff->pairs.count && !diff->damage_told; i++) {
        const sd_tensor_pair *pair = &diff->pairs.items[i / 2];
        if (pair->damaged[i % 2])
            return sd_name_damaged_tensor(
                SD_ERR_CHECKSUM, sd_comparable_tensor(i % 2 ? pair->b : pair->a), pair->path, err);
    }
    return SD_OK;
}

static void tell_of_damage(sd_diff *diff, const sd_tensor_pair *pair, sd_difference *difference)
{
    static const char *const remarks[] = {NULL, "A's data does not match its checksum",
                                          "B's data does not match its checksum",
                                          "neither side's data matches its checksum"};
    const char *remark = remarks[pair->damaged[0] + 2 * pair->damaged[1]];
    difference->remark = remark ? remark : difference->remark;
    diff->damage_told |= remark != NULL;
}

static sd_status same_quantization(bool *same, const sd_tensor *a, const sd_tensor *b,
                                   sd_error *err)
{
    sd_buffer x = {0};
    sd_buffer y = {0};
    sd_status status = sd_add_scales(&x, a, err);
    if (status == SD_OK)
        status = sd_add_scales(&y, b, err);
    *same = x.size == y.size && (x.size == 0 || memcmp(x.data, y.data, x.size) == 0);
    if (status == SD_OK && (x.failed || y.failed))
        status = sd_fail_memory(err);
    sd_buffer_free(&x);
    sd_buffer_free(&y);
    return status;
}

static sd_status report(sd_diff *diff, sd_tensor_pair *pair, sd_error *err)
{
    const sd_tensor *a = sd_comparable_tensor(pair->a);
    const sd_tensor *b = sd_comparable_tensor(pair->b);
    bool same_scales;
    sd_status status = same_quantization(&same_scales, a, b, err);
    bool same_size =
        diff->summary.by_hash || a->dtype != b->dtype || sd_tensor_size(a) == sd_tensor_size(b);
    bool same_data = pair->tally.count == 0 && !pair->hashes_differ;
    diff->summary.tolerated += pair->tally.tolerated;
    pair->changed = !(same_data && same_scales && same_size) || pair->tally.tolerated > 0;
    if (status != SD_OK || (same_data && same_scales && same_size))
        return status;
    bool drifted;
    status = sd_may_drift(&drifted, a, pair->path, err);
    if (status == SD_OK && drifted)
        status = sd_may_drift(&drifted, b, pair->path, err);
    if (status != SD_OK)
        return status;
    if (drifted && diff->options.replicas) {
        diff->summary.excused++;
        return SD_OK;
    }
    diff->statistics += drifted;
    sd_difference *difference = sd_diff_add(diff, SD_DIFFERENT_VALUE, pair->path, pair->a, pair->b);
    if (!difference)
        return sd_fail_memory(err);
    diff->summary.different_tensors++;
    sd_difference_set_tally(difference, &pair->tally);
    if (pair->distance) {
        difference->rel_l2 = sd_relative_distance(pair->distance);
        difference->cosine = sd_cosine(pair->distance);
    }
    if (a->quantizer && !(same_scales && diff->summary.by_hash))
        difference->remark = !same_scales ? "the scales or zero points differ"
                             : same_size  ? "measured in stored integers"
                                          : "the packed storages differ in size";
    tell_of_damage(diff, pair, difference);
    return SD_OK;
}

static const sd_comparer *comparer_of(const sd_tensor *tensor)
{
    const sd_bytes_ops *ops = tensor->storage ? tensor->storage->bytes->ops : NULL;
    return ops ? ops->comparer : NULL;
}

/* Lets a device compare the pairs that lie on it, and sets the work's total. */
static sd_status offer_pairs(comparer *c, sd_error *err)
{
    const sd_comparer *chosen = NULL;
    SD_VECTOR(sd_offered_pair) offered = {0};
    c->done = calloc(c->diff->pairs.count + 1, sizeof *c->done);
    c->diff->distances = calloc(c->diff->pairs.count + 1, sizeof *c->diff->distances);
    bool ok = c->done && c->diff->distances;
    for (size_t i = 0; i < c->diff->pairs.count && ok; i++) {
        sd_tensor_pair *pair = &c->diff->pairs.items[i];
        const sd_tensor *a = sd_comparable_tensor(pair->a);
        const sd_tensor *b = sd_comparable_tensor(pair->b);
        c->work.total += size_of(a, b);
        chosen = chosen ? chosen : comparer_of(a);
        if (chosen && comparer_of(a) == chosen && comparer_of(b) == chosen && a->dtype == b->dtype)
            ok = SD_PUSH(&offered, (sd_offered_pair){a, b, &pair->tally, &c->diff->distances[i],
                                                     &c->done[i]});
    }
    sd_status status = ok ? SD_OK : sd_fail_memory(err);
    if (ok && offered.count > 0)
        status = chosen->compare(offered.items, offered.count, &c->diff->tolerance, &c->work, err);
    free(offered.items);
    return status;
}

static sd_status compare_bytes(sd_diff *diff, sd_error *err)
{
    comparer c = {.diff = diff, .work = sd_work_start(diff->options.work)};
    sd_status status = offer_pairs(&c, err);
    for (size_t i = 0; i < diff->pairs.count && status == SD_OK; i++) {
        const sd_tensor *a = sd_comparable_tensor(diff->pairs.items[i].a);
        const sd_tensor *b = sd_comparable_tensor(diff->pairs.items[i].b);
        c.work.task_memory =
            sd_max(c.work.task_memory, sd_elements_memory(a) + sd_elements_memory(b));
        if (!sd_pieces_add(&c.pieces, c.done[i] ? 0 : size_of(a, b),
                           sd_elements_divisible(a) && sd_elements_divisible(b)))
            status = sd_fail_memory(err);
    }
    diff->summary.bytes = c.work.total;
    c.results = calloc(c.pieces.tasks + 1, sizeof *c.results);
    if (status == SD_OK)
        status = c.results
                     ? sd_work_run(&c.work, c.pieces.tasks, compare_piece, &c, SD_BLOCK_SIZE, err)
                     : sd_fail_memory(err);
    if (status == SD_OK)
        status = check_crcs(&c, err);
    if (status == SD_OK)
        status = measure_distances(&c, err);
    free(c.results);
    free(c.pieces.items.items);
    free(c.done);
    return status;
}

sd_status sd_diff_tensors(sd_diff *diff, sd_error *err)
{
    diff->unpaired_differences = diff->differences.count;
    sd_status status = diff->summary.by_hash ? sd_diff_hashes(diff, err) : compare_bytes(diff, err);
    for (size_t i = 0; i < diff->pairs.count && status == SD_OK; i++)
        status = report(diff, &diff->pairs.items[i], err);
    return status == SD_OK ? refuse_unseen_damage(diff, err) : status;
}
