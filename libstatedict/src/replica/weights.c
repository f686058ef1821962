/* The user's own tensors: each goes from replica 0 to the others, and each replica multiplies by
 * its copy of a matrix. They go piece by piece, so a checkpoint may be larger than any device. */
#include "base/checksum.h"
#include "numeric/widen.h"
#include "replica/exchange.h"
#include "replica/findings.h"
#include "replica/seeded.h"
#include "view/path.h"

#include <float.h>
#include <stdio.h>

enum {
    PIECE_NUMBERS = SD_LARGEST_COPY / sizeof(float),
    MAX_ROWS = 1 << 16,    /* of a piece */
    MAX_COLUMNS = 1 << 18, /* of a matrix that is multiplied by */
    VECTORS = 8,           /* that it is multiplied with */
};

typedef struct workspace {
    uint8_t piece[SD_LARGEST_COPY];
    float wide[PIECE_NUMBERS];
    float factors[MAX_COLUMNS][VECTORS];
    float products[MAX_ROWS][VECTORS];
} workspace;

typedef struct host_workspace {
    workspace expected; /* but its products are a replica's */
    uint8_t echo[SD_LARGEST_COPY];
    double products[MAX_ROWS][VECTORS];
    double scales[MAX_ROWS]; /* the sum of a row's magnitudes */
} host_workspace;

typedef struct piece {
    const sd_entry *entry;
    size_t size;
    size_t rows;
    size_t columns; /* 0 unless it is multiplied by */
} piece;

static const sd_tensor *tensor_with_data(const sd_entry *entry)
{
    const sd_tensor *tensor = entry->tensor;
    return tensor && sd_tensor_has_data(tensor) && sd_tensor_size(tensor) > 0 ? tensor : NULL;
}

/* A convolution's filters count as the rows of a matrix. */
static size_t columns_of(const sd_tensor *tensor)
{
    if (tensor->rank < 2 || sd_dtype_describe(tensor->dtype)->family != SD_FAMILY_FLOAT)
        return 0;
    uint64_t columns = tensor->count / (uint64_t)tensor->shape[0];
    return columns <= MAX_COLUMNS ? columns : 0;
}

static void multiply_on_host(host_workspace *host, const piece *part)
{
    const float *weight = host->expected.wide;
    sd_to_floats(part->entry->tensor->dtype, host->expected.piece, part->rows * part->columns,
                 host->expected.wide);
    for (size_t row = 0; row < part->rows; row++) {
        double sums[VECTORS] = {0};
        double scale = 0;
        for (size_t column = 0; column < part->columns; column++, weight++) {
            scale += fabsf(*weight);
            for (size_t i = 0; i < VECTORS; i++)
                sums[i] += (double)*weight * host->expected.factors[column][i];
        }
        memcpy(host->products[row], sums, sizeof sums);
        host->scales[row] = scale;
    }
}

/* A row that holds NaN, or whose sums may overflow, has no right answer, and is blanked. Products
 * that underflow may each be off by the smallest normal number. */
static double judge_products(host_workspace *host, const piece *part)
{
    double worst = 0;
    for (size_t row = 0; row < part->rows; row++) {
        float *actual = host->expected.products[row];
        bool finite = host->scales[row] < FLT_MAX / 2;
        double scale = host->scales[row] + (double)part->columns * FLT_MIN / SD_TOLERANCE;
        for (size_t i = 0; i < VECTORS; i++) {
            if (!finite)
                actual[i] = 0;
            else if (isnan(actual[i]))
                return INFINITY;
            else
                worst = fmax(worst, fabs(actual[i] - host->products[row][i]) / scale);
        }
    }
    return worst;
}

static bool multiply(sd_run *run, host_workspace *host, const piece *part)
{
    SD_FOR_LOCAL (replica, run) {
        const sd_queue *queue = &replica->model.queue;
        workspace *device = replica->scratch;
        queue->ops->fill(queue->stream, device->products, SD_SENTINEL,
                         part->rows * sizeof *device->products);
        queue->ops->launch(queue->stream,
                           SD_LAUNCH(widen, part->rows * part->columns, .output = device->wide,
                                     .input = device->piece, .dtype = part->entry->tensor->dtype,
                                     .scale = 1));
        sd_model_multiply(&replica->model, &(sd_product){device->wide, (float *)device->factors,
                                                         (float *)device->products, (int)part->rows,
                                                         VECTORS, .depth = (int)part->columns});
    }
    multiply_on_host(host, part);
    char what[SD_DETAIL_SIZE / 2];
    snprintf(what, sizeof what, "its product with %.80s", sd_label(part->entry->path).text);
    size_t size = part->rows * sizeof *host->expected.products;
    SD_FOR_LOCAL (replica, run) {
        sd_note *note = replica->note;
        sd_fetch(run, replica, host->expected.products, ((workspace *)replica->scratch)->products,
                 size);
        note->number = judge_products(host, part);
        note->digests[0] = sd_digest_of(run, host->expected.products, size);
        if (!note->spoiled && note->number > SD_TOLERANCE)
            sd_find(run, replica, SD_FAULT_COMPUTE,
                    "%s is off by %.2g against float64, where %g is allowed", what, note->number,
                    SD_TOLERANCE);
    }
    if (!sd_agree(run))
        return false;
    sd_find_dissent(run, what);
    return true;
}

/* Each process reads the checkpoint itself, so they must make sure that it is the same one. */
static bool agree_on(sd_run *run, uint32_t crc)
{
    SD_FOR_LOCAL (replica, run)
        replica->note->number = crc;
    if (!sd_agree(run))
        return false;
    for (size_t i = 1; i < run->count; i++) {
        if (run->notes[i].number == run->notes[0].number)
            continue;
        run->status = sd_fail(&run->error, SD_ERR_ARGUMENT,
                              "%s: rank %zu on %s reads other tensors from it than rank 0 does",
                              run->options.weights->name, i, run->identities[i].host);
        sd_advise(&run->error, "Give all ranks the same file.");
        return false;
    }
    return true;
}

static bool replicate(sd_run *run, host_workspace *host, const piece *part)
{
    const uint8_t *expected = host->expected.piece;
    SD_FOR_LOCAL (replica, run) {
        uint8_t *own = ((workspace *)replica->scratch)->piece;
        replica->outgoing = replica->incoming = own;
        replica->note->spoiled = false;
        if (replica->index == 0)
            sd_deliver(run, replica, own, expected, host->echo, part->size);
    }
    if (!agree_on(run, run->options.ranks ? sd_crc(0, expected, part->size) : 0))
        return false;
    if (run->notes[0].spoiled)
        return true;
    sd_transfer(run, (sd_route){.kind = SD_ROUTE_BROADCAST, .size = part->size});
    SD_FOR_LOCAL (replica, run) {
        if (replica->index == 0)
            continue;
        sd_fetch(run, replica, host->echo, replica->incoming, part->size);
        if (!sd_same_bits(host->echo, expected, part->size))
            sd_find_bad_copy(run, replica, 0, host->echo, part->size);
    }
    return part->columns == 0 || multiply(run, host, part);
}

static bool try_tensor(sd_run *run, host_workspace *host, const sd_entry *entry)
{
    const sd_tensor *tensor = entry->tensor;
    uint64_t size = sd_tensor_size(tensor);
    size_t width = sd_dtype_size(tensor->dtype);
    piece part = {.entry = entry, .columns = columns_of(tensor)};
    size_t row_size = part.columns * width;
    size_t most = SD_LARGEST_COPY;
    if (part.columns > 0)
        most = row_size * sd_min(MAX_ROWS, most / part.columns / sd_max(width, sizeof(float)));
    for (uint64_t offset = 0; offset < size; offset += part.size) {
        part.size = sd_min(most, size - offset);
        part.rows = row_size > 0 ? part.size / row_size : 0;
        sd_keep(run,
                sd_tensor_read(tensor, offset, host->expected.piece, part.size, sd_run_error(run)));
        sd_run_advance(run, part.size);
        if (!replicate(run, host, &part))
            return false;
    }
    return true;
}

/* Counts the tensors, and returns a CRC of all that decides how they are cut into pieces. */
static uint32_t take_stock(const sd_listing *listing, sd_replica_summary *summary)
{
    uint32_t crc = 0;
    summary->weight_tensors = summary->weight_bytes = summary->weight_matrices = 0;
    for (size_t i = 0; i < sd_listing_count(listing); i++) {
        const sd_tensor *tensor = tensor_with_data(sd_listing_at(listing, i));
        if (!tensor)
            continue;
        uint64_t layout[] = {tensor->dtype, sd_tensor_size(tensor), columns_of(tensor)};
        crc = sd_crc(crc, layout, sizeof layout);
        summary->weight_tensors++;
        summary->weight_bytes += layout[1];
        summary->weight_matrices += layout[2] > 0;
    }
    return crc;
}

sd_status sd_weights_prepare(sd_run *run, sd_error *err)
{
    const sd_checkpoint *weights = run->options.weights;
    sd_status status = sd_listing_new(&run->weights, weights, NULL, err);
    if (status != SD_OK)
        return status;
    run->weights_layout = take_stock(run->weights, &run->report->summary);
    if (run->report->summary.weight_tensors > 0)
        return SD_OK;
    sd_error_fill(err, SD_ERR_NOT_FOUND, "%s: it holds no tensor data to copy", weights->name);
    sd_advise(err, "Choose a checkpoint with weights.");
    return SD_ERR_NOT_FOUND;
}

static void prepare(sd_run *run, sd_replica *replica, host_workspace *host)
{
    if (sd_keep(run, sd_device_allocate(&replica->model.queue.device, sizeof(workspace),
                                        &replica->scratch, sd_run_error(run))))
        sd_deliver(run, replica, ((workspace *)replica->scratch)->factors, host->expected.factors,
                   host->echo, sizeof host->expected.factors);
}

bool sd_try_weights(sd_run *run)
{
    sd_begin(run, SD_PHASE_WEIGHTS);
    host_workspace *host = sd_run_allocate(run, 1, sizeof *host);
    if (host) {
        sd_seeded_factors((float *)host->expected.factors, (size_t)MAX_COLUMNS * VECTORS,
                          run->options.seed);
        SD_FOR_LOCAL (replica, run)
            prepare(run, replica, host);
    }
    bool ok = agree_on(run, run->weights_layout) && host;
    /* With wrong factors on a device, its products would be blamed too. */
    size_t count = sd_any_spoiled(run) ? 0 : sd_listing_count(run->weights);
    for (size_t i = 0; ok && i < count; i++) {
        const sd_entry *entry = sd_listing_at(run->weights, i);
        ok = !tensor_with_data(entry) || try_tensor(run, host, entry);
    }
    sd_release_scratch(run);
    free(host);
    return ok && sd_agree(run);
}
