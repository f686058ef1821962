/* Compares the data of a diff's pairs of tensors, which agree in dtype and shape. */
#include "base/pieces.h"
#include "compare/equal.h"
#include "compare/pair/comparer.h"
#include "compare/pair/diff.h"
#include "tensor/elements.h"

/* Both sides' blocks together should stay in a core's own cache. */
enum { HALF_BLOCK = SD_BLOCK_SIZE / 2 };

typedef struct comparer {
    sd_diff *diff;
    sd_work work;
    sd_pieces pieces;
    bool *done;        /* by pair: a device has compared it */
    sd_sum (*sums)[2]; /* by task and side */
} comparer;

static sd_status compare_piece(void *context, size_t task, void *scratch, sd_error *err)
{
    comparer *c = context;
    sd_piece piece = sd_pieces_at(&c->pieces, task);
    sd_tensor_pair *pair = &c->diff->pairs.items[piece.item];
    sd_elements a = sd_elements_open(sd_comparable_tensor(pair->a), piece.start, piece.end);
    sd_elements b = sd_elements_open(sd_comparable_tensor(pair->b), piece.start, piece.end);
    sd_elements_sum_into(&a, &c->sums[task][0]);
    sd_elements_sum_into(&b, &c->sums[task][1]);
    sd_dtype dtype = a.tensor->dtype;
    size_t width = sd_dtype_size(dtype);
    uint8_t *blocks[] = {scratch, (uint8_t *)scratch + HALF_BLOCK};
    sd_tally tally = SD_EMPTY_TALLY;
    sd_status status = SD_OK;
    for (uint64_t at = piece.start; at < piece.end && status == SD_OK; at += HALF_BLOCK) {
        size_t size = sd_min(piece.end - at, HALF_BLOCK);
        status = sd_elements_next(&a, blocks[0], size, err);
        if (status == SD_OK)
            status = sd_elements_next(&b, blocks[1], size, err);
        if (status == SD_OK && memcmp(blocks[0], blocks[1], size) != 0)
            sd_tally_add(&tally, dtype, blocks[0], blocks[1], size / width, at / width,
                         &c->diff->tolerance);
        if (status == SD_OK)
            status = sd_work_advance(&c->work, size, err);
    }
    sd_elements_close(&a);
    sd_elements_close(&b);
    if (tally.count > 0 || tally.tolerated > 0) {
        pthread_mutex_lock(&c->work.lock);
        sd_tally_merge(&pair->tally, &tally);
        pthread_mutex_unlock(&c->work.lock);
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
            sd_sum_join(&sums[side], c->sums[task][side]);
            if (piece.end < c->pieces.items.items[piece.item].size)
                continue;
            sd_status status = sd_check_when_read(sd_comparable_tensor(side ? pair->b : pair->a),
                                                  piece.end, sums[side], err);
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

static sd_status report(sd_diff *diff, const sd_tensor_pair *pair, sd_error *err)
{
    const sd_tensor *a = sd_comparable_tensor(pair->a);
    const sd_tensor *b = sd_comparable_tensor(pair->b);
    bool same_scales;
    sd_status status = same_quantization(&same_scales, a, b, err);
    bool same_size = diff->summary.by_hash || sd_tensor_size(a) == sd_tensor_size(b);
    bool same_data = pair->tally.count == 0 && !pair->hashes_differ;
    diff->summary.tolerated += pair->tally.tolerated;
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
    if (a->quantizer && !(same_scales && diff->summary.by_hash))
        difference->remark = !same_scales ? "the scales or zero points differ"
                             : same_size  ? "measured in stored integers"
                                          : "the packed storages differ in size";
    tell_of_damage(diff, pair, difference);
    return SD_OK;
}

static const sd_comparer *comparer_of(const sd_tensor *tensor)
{
    return tensor->storage ? tensor->storage->bytes->comparer : NULL;
}

/* Lets a device compare the pairs that lie on it, and sets the work's total. */
static sd_status offer_pairs(comparer *c, sd_error *err)
{
    const sd_comparer *chosen = NULL;
    SD_VECTOR(sd_offered_pair) offered = {0};
    c->done = calloc(c->diff->pairs.count + 1, sizeof *c->done);
    bool ok = c->done != NULL;
    for (size_t i = 0; i < c->diff->pairs.count && ok; i++) {
        sd_tensor_pair *pair = &c->diff->pairs.items[i];
        const sd_tensor *a = sd_comparable_tensor(pair->a);
        const sd_tensor *b = sd_comparable_tensor(pair->b);
        c->work.total += sd_min(sd_tensor_size(a), sd_tensor_size(b));
        chosen = chosen ? chosen : comparer_of(a);
        if (chosen && comparer_of(a) == chosen && comparer_of(b) == chosen)
            ok = SD_PUSH(&offered, (sd_offered_pair){a, b, &pair->tally, &c->done[i]});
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
        uint64_t size = sd_min(sd_tensor_size(a), sd_tensor_size(b));
        if (!sd_pieces_add(&c.pieces, c.done[i] ? 0 : size,
                           sd_elements_divisible(a) && sd_elements_divisible(b)))
            status = sd_fail_memory(err);
    }
    diff->summary.bytes = c.work.total;
    c.sums = calloc(c.pieces.tasks + 1, sizeof *c.sums);
    if (status == SD_OK)
        status = c.sums
                     ? sd_work_run(&c.work, c.pieces.tasks, compare_piece, &c, SD_BLOCK_SIZE, err)
                     : sd_fail_memory(err);
    if (status == SD_OK)
        status = check_crcs(&c, err);
    free((void *)c.sums);
    free(c.pieces.items.items);
    free(c.done);
    return status;
}

sd_status sd_diff_tensors(sd_diff *diff, sd_error *err)
{
    sd_status status = diff->summary.by_hash ? sd_diff_hashes(diff, err) : compare_bytes(diff, err);
    for (size_t i = 0; i < diff->pairs.count && status == SD_OK; i++)
        status = report(diff, &diff->pairs.items[i], err);
    return status == SD_OK ? refuse_unseen_damage(diff, err) : status;
}
