/* The stress test. A cycle fills the memory with patterns, makes products in each precision while
 * the patterns rest, and then checks them. All devices do each step at the same time. */
#include "os/os.h"
#include "replica/exchange.h"
#include "replica/findings.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    SMALLEST_SIDE = 128,
    BANDS = 16,        /* of rows, each with a checksum, so that a disagreement has a place */
    MOST_REPEATS = 64, /* more could fill the driver's queue, and the call would then block */
    REGION_SIZE = 1 << 30,
};

/* A pass is repeated until it lasts this long, so that the devices seldom wait for the host. */
static const double SHORTEST_PASS = 0.05;

static const struct {
    const char *name;
    sd_dtype dtype;
} PARTS[SD_STRESS_PARTS] = {
    [SD_STRESS_FLOAT64] = {"float64", SD_FLOAT64},
    [SD_STRESS_FLOAT32] = {"float32", SD_FLOAT32},
    [SD_STRESS_TF32] = {"tf32", SD_FLOAT32},
    [SD_STRESS_BFLOAT16] = {"bfloat16", SD_BFLOAT16},
    [SD_STRESS_FLOAT16] = {"float16", SD_FLOAT16},
    [SD_STRESS_FLOAT8] = {"float8", SD_FLOAT8_E4M3FN},
    [SD_STRESS_INT8] = {"int8", SD_INT8},
    [SD_STRESS_MEMORY] = {"memory", SD_DTYPE_NONE},
};

typedef struct outcome {
    sd_device_tally tally;
    uint64_t bands[BANDS];
} outcome;

typedef struct region {
    void *memory;
    size_t size;
} region;

/* A replica's share of the test. The pointers are on its device. */
typedef struct bench {
    sd_replica *replica;
    const sd_queue *queue;
    sd_matrices matrices;
    void *expected;
    outcome *found;
    size_t free_memory;
    SD_VECTOR(region) regions;
} bench;

#define FOR_BENCHES(b, benches, run) \
    for (bench *b = (benches); b < (benches) + (run)->local_count; b++)

const char *sd_stress_name(sd_stress_part part)
{
    return (size_t)part < SD_STRESS_PARTS ? PARTS[part].name : NULL;
}

static void prepare(sd_run *run, bench *b, sd_replica *replica)
{
    *b = (bench){.replica = replica, .queue = &replica->model.queue};
    uint64_t multiprocessors = run->identities[replica->index].facts.multiprocessors;
    size_t side = SMALLEST_SIDE;
    while (side < SD_LARGEST_SIDE && side < SMALLEST_SIDE * multiprocessors)
        side *= 2;
    size_t size = side * side * sizeof(double);
    if (!sd_keep(run, sd_device_allocate(&b->queue->device, 4 * size + size / 4 + sizeof(outcome),
                                         &replica->scratch, sd_run_error(run))))
        return;
    char *memory = replica->scratch;
    b->matrices = (sd_matrices){.side = (uint32_t)side,
                                .a = memory,
                                .b = memory + size,
                                .c = memory + 2 * size,
                                .workspace = memory + 4 * size};
    b->expected = memory + 3 * size;
    b->found = (outcome *)(void *)(memory + 4 * size + size / 4);
    sd_outcome asked = b->queue->ops->free_memory(b->queue->device.index, &b->free_memory);
    sd_keep(run, sd_outcome_status(asked, b->queue->device.name, sd_run_error(run)));
}

static size_t count_sharers(const sd_run *run, const sd_identity *own)
{
    size_t count = 0;
    for (const sd_identity *other = run->identities; other < run->identities + run->count; other++)
        count += other == own || (own->facts.bus[0] && strcmp(other->host, own->host) == 0 &&
                                  strcmp(other->facts.bus, own->facts.bus) == 0);
    return count;
}

/* cuBLAS has yet to load its kernels, so a part stays free. If another program takes memory
 * meanwhile, the sweep is smaller, as the report shows. */
static void take_memory(sd_run *run, bench *b)
{
    size_t spare = sd_min(b->free_memory / 4, (size_t)2 << 30);
    size_t left = (b->free_memory - spare) /
                  sd_max(1, count_sharers(run, &run->identities[b->replica->index]));
    for (region next; left >= sizeof(uint64_t); left -= next.size) {
        next.size = sd_min(left, REGION_SIZE) & -sizeof(uint64_t);
        if (!SD_RESERVE(&b->regions, b->regions.count + 1))
            sd_keep(run, sd_fail_memory(sd_run_error(run)));
        if (run->status != SD_OK ||
            sd_device_allocate(&b->queue->device, next.size, &next.memory, NULL) != SD_OK)
            return;
        b->regions.items[b->regions.count++] = next;
    }
}

static void begin_part(sd_run *run, bench *benches, sd_stress_part part)
{
    sd_begin(run, SD_PHASE_STRESS);
    run->stress_part = part;
    FOR_BENCHES (b, benches, run)
        b->queue->ops->fill(b->queue->stream, b->found, 0, sizeof *b->found);
}

static bool end_part(sd_run *run)
{
    if (!sd_agree(run))
        return false;
    for (size_t i = 0; i < run->count; i++) {
        sd_stress_result *result = &run->report->stress[i][run->stress_part];
        result->amount = run->stress_part == SD_STRESS_MEMORY
                             ? sd_max(result->amount, run->notes[i].amount)
                             : result->amount + run->notes[i].amount;
        result->failed |= run->notes[i].spoiled || run->notes[i].faulty;
    }
    return true;
}

/* Returns the bytes that it covers. */
static uint64_t sweep(const sd_run *run, const bench *b, uint64_t flips, sd_device_tally *tally)
{
    sd_sweep_job job = {
        .seed = run->options.seed + run->stress_cycles, .flips = flips, .tally = tally};
    for (size_t i = 0; i < b->regions.count; i++, job.first += job.count) {
        job.words = b->regions.items[i].memory;
        job.count = b->regions.items[i].size / sizeof *job.words;
        b->queue->ops->sweep(b->queue->stream, &job);
    }
    return job.first * sizeof *job.words;
}

/* Each bit is checked once as a 0 and once as a 1. */
static bool check_memory(sd_run *run, bench *benches)
{
    begin_part(run, benches, SD_STRESS_MEMORY);
    FOR_BENCHES (b, benches, run) {
        if (sd_is_injected(b->replica, SD_FAULT_MEMORY) && b->regions.count > 0)
            b->queue->ops->fill(b->queue->stream, b->regions.items->memory, 0, sizeof(uint64_t));
        sweep(run, b, 0, &b->found->tally);
        b->replica->note->amount = sweep(run, b, UINT64_MAX, &b->found->tally);
    }
    FOR_BENCHES (b, benches, run) {
        sd_device_tally tally;
        sd_fetch(run, b->replica, &tally, &b->found->tally, sizeof tally);
        if (tally.count > 0)
            sd_find(run, b->replica, SD_FAULT_MEMORY,
                    "its memory was wrong in %" PRIu64 " of the words read, first at byte %" PRIu64
                    " of the sweep; one had the bits 0x%" PRIx64 " flipped",
                    tally.count, 8 * ~tally.first_key, tally.abs_key);
    }
    return end_part(run);
}

static size_t result_size(const sd_matrices *m)
{
    return (size_t)m->side * m->side * sd_scalar_width(sd_result_dtype(m->dtype));
}

/* The result to expect is worked out for exact inputs, and is the first product for random ones. */
static bool start_products(const bench *b)
{
    const sd_backend *ops = b->queue->ops;
    sd_stream *stream = b->queue->stream;
    sd_matrices first = b->matrices;
    size_t elements = (size_t)first.side * first.side;
    first.c = b->expected;
    ops->launch(stream, &(sd_launch){SD_KERNEL_make_factors, elements, {.make_factors = first}});
    if (first.exact) {
        ops->launch(stream, &(sd_launch){SD_KERNEL_transform, first.side, {.transform = first}});
        ops->launch(stream, &(sd_launch){SD_KERNEL_predict, elements, {.predict = first}});
        return true;
    }
    ops->fill(stream, first.c, SD_SENTINEL, result_size(&first));
    if (!ops->multiply_matrices(stream, &first))
        return false;
    size_t band = result_size(&first) / BANDS;
    for (size_t i = 0; i < BANDS; i++)
        ops->checksum(stream, (char *)first.c + i * band, band, &b->found->bands[i]);
    return true;
}

static bool repeat_product(const bench *b)
{
    const sd_backend *ops = b->queue->ops;
    sd_stream *stream = b->queue->stream;
    const sd_matrices *m = &b->matrices;
    sd_dtype dtype = sd_result_dtype(m->dtype);
    ops->fill(stream, m->c, SD_SENTINEL, result_size(m));
    if (!ops->multiply_matrices(stream, m))
        return false;
    if (sd_is_injected(b->replica, SD_FAULT_COMPUTE))
        ops->fill(stream, (char *)m->c + result_size(m) / 2, SD_SENTINEL, sd_scalar_width(dtype));
    /* A tolerance of 0 lets an exact zero have either sign. */
    sd_comparison_job job = {.rule = {dtype == SD_INT32 ? SD_ELEMENT_INTEGER : SD_ELEMENT_REAL,
                                      dtype, .tolerate = m->exact},
                             .count = (uint64_t)m->side * m->side,
                             .tally = &b->found->tally,
                             .a.data = m->c,
                             .b.data = b->expected};
    ops->compare(stream, &job);
    return true;
}

/* The first digest is of the whole product, and the next two have half of each band's checksum. */
static void judge_products(sd_run *run, const bench *b)
{
    const sd_matrices *m = &b->matrices;
    sd_note *note = b->replica->note;
    outcome found;
    sd_fetch(run, b->replica, &found, b->found, sizeof found);
    note->digests[0] = sd_digest_of(run, found.bands, sizeof found.bands);
    for (size_t i = 0; i < BANDS; i++)
        memcpy((char *)&note->digests[1] + 4 * i, &found.bands[i], 4);
    uint64_t index = ~found.tally.first_key;
    if (found.tally.count > 0)
        sd_find(run, b->replica, SD_FAULT_COMPUTE,
                "its %s product %s, first at row %" PRIu64 ", column %" PRIu64 " of %" PRIu32
                " (wrong values: %" PRIu64 ")",
                sd_stress_name(run->stress_part),
                m->exact ? "missed the exact result" : "changed when it was repeated",
                index / m->side, index % m->side, m->side, found.tally.count);
}

static void judge_against_others(sd_run *run, const bench *b)
{
    bool is_tie;
    size_t rival = sd_outvoter(run, b->replica->index, &is_tie);
    if (rival == SD_NOBODY)
        return;
    const char *own = (const char *)&b->replica->note->digests[1];
    const char *other = (const char *)&run->notes[rival].digests[1];
    uint32_t band = 0;
    while (band + 1 < BANDS && sd_same_bits(own + (size_t)4 * band, other + (size_t)4 * band, 4))
        band++;
    char what[SD_DETAIL_SIZE / 2];
    uint32_t rows = b->matrices.side / BANDS;
    snprintf(what, sizeof what, "its %s product, first in rows %" PRIu32 " to %" PRIu32 ",",
             sd_stress_name(run->stress_part), band * rows, (band + 1) * rows - 1);
    sd_find_dissent_of(run, b->replica, what);
    b->replica->note->faulty = 1;
}

static bool try_products(sd_run *run, bench *benches, sd_stress_part part, bool exact,
                         size_t *repeats)
{
    double start = sd_os_seconds();
    begin_part(run, benches, part);
    FOR_BENCHES (b, benches, run) {
        b->matrices.dtype = PARTS[part].dtype;
        b->matrices.tf32 = part == SD_STRESS_TF32;
        b->matrices.exact = exact;
        b->matrices.seed = run->options.seed + run->stress_cycles;
        b->replica->note->amount = start_products(b) && !exact;
    }
    for (size_t i = 0; i < *repeats; i++) {
        FOR_BENCHES (b, benches, run)
            b->replica->note->amount += repeat_product(b);
    }
    FOR_BENCHES (b, benches, run)
        judge_products(run, b);
    if (sd_os_seconds() - start < SHORTEST_PASS)
        *repeats = sd_min(4 * *repeats, MOST_REPEATS);
    if (!sd_agree(run))
        return false;
    FOR_BENCHES (b, benches, run)
        judge_against_others(run, b);
    return end_part(run);
}

/* Replica 0's clock decides, so that all ranks make as many cycles. */
static bool run_cycles(sd_run *run, bench *benches)
{
    size_t repeats[SD_STRESS_MEMORY] = {1, 1, 1, 1, 1, 1, 1};
    double start = sd_os_seconds();
    for (double spent = 0; spent < run->options.stress_seconds; run->stress_cycles++) {
        run->stress_part = SD_STRESS_MEMORY;
        FOR_BENCHES (b, benches, run)
            sweep(run, b, 0, NULL);
        sd_wait_for_all(run);
        for (size_t i = 0; i < 2 * SD_COUNT_OF(repeats); i++) {
            if (!try_products(run, benches, (sd_stress_part)(i / 2), i % 2 == 0, &repeats[i / 2]))
                return false;
        }
        if (!check_memory(run, benches))
            return false;
        run->local->note->number = fmin(sd_os_seconds() - start, run->options.stress_seconds);
        sd_run_advance(run,
                       (uint64_t)(fmax(run->local->note->number - spent, 0) * SD_STRESS_PROGRESS));
        if (!sd_agree(run))
            return false;
        spent = run->notes[0].number;
    }
    return true;
}

bool sd_try_stress(sd_run *run)
{
    sd_begin(run, SD_PHASE_STRESS);
    bench *benches = sd_run_allocate(run, run->local_count, sizeof *benches);
    for (size_t i = 0; benches && i < run->local_count; i++)
        prepare(run, &benches[i], &run->local[i]);
    bool ok = sd_agree(run) && benches;
    for (size_t i = 0; ok && i < run->local_count; i++)
        take_memory(run, &benches[i]);
    ok = ok && sd_agree(run) && run_cycles(run, benches);
    sd_release_scratch(run);
    for (size_t i = 0; benches && i < run->local_count; i++) {
        for (size_t j = 0; j < benches[i].regions.count; j++)
            sd_device_release(&benches[i].queue->device, benches[i].regions.items[j].memory);
        free(benches[i].regions.items);
    }
    free(benches);
    return ok;
}
