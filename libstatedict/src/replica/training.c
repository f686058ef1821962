/* The training steps, in the manner of DataParallel or of DistributedDataParallel. */
#include "replica/exchange.h"
#include "replica/findings.h"
#include "replica/passes.h"

/* After a phase: the parts that all replicas must agree on, and those that may differ. */
typedef struct expectation {
    unsigned equal;
    unsigned own;
} expectation;

enum {
    PARAMETERS = SD_PART(PARAMETERS),
    GRADIENTS = SD_PART(GRADIENTS),
    BUFFERS = SD_PART(BUFFERS),
    OPTIMIZER = SD_PART(OPTIMIZER),
};

static const expectation EXPECTED[][SD_STEP_PHASES] = {
    [SD_MODE_DP] = {[SD_PHASE_BROADCAST] = {PARAMETERS | BUFFERS, 0},
                    [SD_PHASE_FORWARD] = {PARAMETERS, BUFFERS},
                    [SD_PHASE_BACKWARD] = {PARAMETERS, GRADIENTS | BUFFERS},
                    [SD_PHASE_EXCHANGE] = {PARAMETERS, GRADIENTS | BUFFERS},
                    [SD_PHASE_UPDATE] = {0, PARAMETERS | GRADIENTS | BUFFERS}},
    [SD_MODE_DDP] = {[SD_PHASE_BROADCAST] = {PARAMETERS | BUFFERS | OPTIMIZER, 0},
                     [SD_PHASE_FORWARD] = {PARAMETERS | OPTIMIZER, BUFFERS},
                     [SD_PHASE_BACKWARD] = {PARAMETERS | OPTIMIZER, GRADIENTS | BUFFERS},
                     [SD_PHASE_EXCHANGE] = {PARAMETERS | GRADIENTS | OPTIMIZER, BUFFERS},
                     [SD_PHASE_UPDATE] = {PARAMETERS | GRADIENTS | OPTIMIZER, BUFFERS}},
};

static sd_agreement agreement_on(const sd_run *run, size_t part, expectation expected)
{
    bool same = true;
    for (size_t i = 0; i < run->count; i++) {
        if (run->notes[i].faulty >> part & 1)
            return SD_AGREEMENT_FAULT;
        same &= sd_same_digest(&run->notes[i].digests[part], &run->notes[0].digests[part]);
    }
    if (expected.equal >> part & 1)
        return same ? SD_AGREEMENT_EQUAL : SD_AGREEMENT_FAULT;
    if (expected.own >> part & 1)
        return same ? SD_AGREEMENT_EQUAL : SD_AGREEMENT_EXPECTED;
    return SD_AGREEMENT_NOT_HELD;
}

/* Compares the replicas, for the report's table. */
static bool end_phase(sd_run *run, unsigned also_equal)
{
    SD_FOR_LOCAL (replica, run) {
        for (size_t part = 0; part < SD_PART_COUNT; part++)
            replica->note->digests[part] =
                sd_digest_of(run, sd_part_of(replica->seen, part), sd_parts[part].size);
    }
    if (!sd_agree(run))
        return false;
    expectation expected = EXPECTED[run->options.mode][run->phase];
    expected.equal |= also_equal;
    for (size_t part = 0; part < SD_PART_COUNT; part++) {
        sd_agreement *cell = &run->report->agreements[part][run->phase];
        *cell = (sd_agreement)sd_max(*cell, agreement_on(run, part, expected));
    }
    SD_FOR_LOCAL (replica, run)
        replica->note->faulty = 0;
    return true;
}

/* Tells everyone the digest of what each replica is about to send from this place in its memory. */
static bool announce_digests(sd_run *run, size_t offset, size_t size)
{
    SD_FOR_LOCAL (replica, run) {
        replica->outgoing = (char *)replica->model.memory + offset;
        replica->note->digests[0] = sd_digest_of(run, (char *)replica->seen + offset, size);
    }
    return sd_agree(run);
}

static void check_arrival(sd_run *run, sd_replica *replica, size_t sender, const void *arrived,
                          size_t size, unsigned parts)
{
    sd_part_hash digest = sd_digest_of(run, arrived, size);
    if (sd_same_digest(&digest, run->notes[sender].digests))
        return;
    replica->note->faulty |= parts;
    sd_find_bad_copy(run, replica, sender, arrived, size);
}

static bool broadcast_range(sd_run *run, size_t offset, size_t size, unsigned parts)
{
    if (!announce_digests(run, offset, size))
        return false;
    SD_FOR_LOCAL (replica, run)
        replica->incoming = (char *)replica->model.memory + offset;
    sd_transfer(run, (sd_route){.kind = SD_ROUTE_BROADCAST, .size = size});
    SD_FOR_LOCAL (replica, run) {
        sd_look(run, replica, replica->index > 0 ? parts : 0);
        if (replica->index > 0)
            check_arrival(run, replica, 0, (char *)replica->seen + offset, size, parts);
    }
    return true;
}

static bool broadcast(sd_run *run, unsigned parts)
{
    run->phase = SD_PHASE_BROADCAST;
    for (size_t part = 0; part < SD_PART_COUNT; part++) {
        if (parts >> part & 1 &&
            !broadcast_range(run, sd_parts[part].offset, sd_parts[part].size, 1U << part))
            return false;
    }
    return end_phase(run, parts);
}

/* Once any replica is spoiled, the numbers may be too wild for a tolerance to mean anything. */
static bool forward(sd_run *run)
{
    run->phase = SD_PHASE_FORWARD;
    bool judge = !sd_any_spoiled(run);
    sd_deal_batch(run);
    sd_checked_forward(run, judge);
    return end_phase(run, 0);
}

static bool backward(sd_run *run)
{
    run->phase = SD_PHASE_BACKWARD;
    sd_checked_backward(run, !sd_any_spoiled(run));
    SD_FOR_LOCAL (replica, run) {
        replica->note->number = 0;
        for (size_t row = 0; row < SD_ROWS; row++)
            replica->note->number += (double)replica->seen->backward.losses[row] / SD_ROWS;
    }
    if (!end_phase(run, 0))
        return false;
    sd_replica_summary *summary = &run->report->summary;
    summary->last_loss = 0;
    for (size_t i = 0; i < run->count; i++)
        summary->last_loss += run->notes[i].number / (double)run->count;
    if (run->step == 1)
        summary->first_loss = summary->last_loss;
    return true;
}

/* A replica takes part in the exchange by moving its gradients into its bucket, and the result out.
 * If the destination is as it was, it did not take part. */
static void move_gradients(sd_run *run, sd_replica *replica, bool packing)
{
    const sd_queue *queue = &replica->model.queue;
    size_t size = sizeof(sd_parameters);
    size_t from = packing ? offsetof(sd_network, state.gradients) : offsetof(sd_network, bucket);
    size_t to = packing ? offsetof(sd_network, bucket) : offsetof(sd_network, state.gradients);
    char *memory = (char *)replica->model.memory;
    if (packing)
        queue->ops->fill(queue->stream, memory + to, 0, size);
    if (!sd_is_injected(replica, SD_FAULT_SYNC)) {
        queue->ops->fill(queue->stream, memory + to, SD_SENTINEL, size);
        sd_queue_copy(queue, memory + to, queue, memory + from, size);
    }
    sd_look(run, replica, packing ? 0 : GRADIENTS);
    const char *result = (char *)replica->seen + to;
    if (sd_same_bits(result, (char *)replica->earlier + from, size))
        return;
    replica->note->faulty |= GRADIENTS;
    if (packing && sd_all_bytes_are(result, size, 0))
        sd_find(run, replica, SD_FAULT_SYNC, "its gradients were left out of the exchange");
    else if (!packing && sd_same_bits(result, (char *)replica->earlier + to, size))
        sd_find(run, replica, SD_FAULT_SYNC, "it kept its own gradients after the exchange");
    else
        sd_find_bad_copy(run, replica, replica->index, result, size);
}

/* Devices write NaN with different bits. */
static bool same_numbers(const sd_parameters *first, const sd_parameters *second)
{
    const float *a = (const float *)first;
    const float *b = (const float *)second;
    for (size_t i = 0; i < SD_PARAMETER_NUMBERS; i++) {
        if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i])))
            return false;
    }
    return true;
}

static void sum_buckets(const sd_run *run, const sd_queue *queue, sd_parameters *sum,
                        const sd_parameters *buckets)
{
    float scale = run->options.mode == SD_MODE_DDP ? 1 / (float)run->count : 1;
    queue->ops->launch(queue->stream,
                       SD_LAUNCH(sum_rows, SD_PARAMETER_NUMBERS, .sums = (float *)sum,
                                 .matrix = (const float *)buckets, .rows = run->count,
                                 .columns = SD_PARAMETER_NUMBERS, .scale = scale));
}

/* Like the update, the sum is exactly rounded at each operation, so the host gets the same. */
static void reduce_on_root(sd_run *run, sd_replica *root, sd_parameters *buckets)
{
    sd_fetch(run, root, buckets, root->scratch, run->count * sizeof *buckets);
    for (size_t i = 0; i < run->count; i++)
        check_arrival(run, root, i, &buckets[i], sizeof *buckets, GRADIENTS);
    sum_buckets(run, &root->model.queue, &root->model.memory->bucket, root->scratch);
    sd_look(run, root, 0);
    sum_buckets(run, &(sd_queue){.ops = &sd_cpu_backend}, &root->earlier->bucket, buckets);
    if (same_numbers(&root->seen->bucket, &root->earlier->bucket))
        return;
    root->note->faulty |= GRADIENTS;
    sd_find(run, root, SD_FAULT_COMPUTE, "its sum of the replicas' gradients is wrong");
}

static bool is_updated(const sd_run *run, const sd_replica *replica)
{
    return run->options.mode == SD_MODE_DDP || replica->index == 0;
}

static bool exchange(sd_run *run, sd_parameters *buckets)
{
    size_t bucket = offsetof(sd_network, bucket);
    run->phase = SD_PHASE_EXCHANGE;
    SD_FOR_LOCAL (replica, run) {
        move_gradients(run, replica, true);
        replica->incoming = replica->scratch;
    }
    if (!announce_digests(run, bucket, sizeof *buckets))
        return false;
    sd_transfer(run, (sd_route){.kind = SD_ROUTE_COLLECT, .size = sizeof *buckets});
    if (buckets)
        reduce_on_root(run, run->local, buckets);
    if (run->options.mode == SD_MODE_DDP && !broadcast_range(run, bucket, sizeof *buckets, 0))
        return false;
    SD_FOR_LOCAL (replica, run) {
        if (is_updated(run, replica))
            move_gradients(run, replica, false);
    }
    return end_phase(run, 0);
}

static void check_update(sd_run *run, sd_replica *replica)
{
    sd_look(run, replica, PARAMETERS | OPTIMIZER);
    sd_model_update(&(sd_device_model){.queue.ops = &sd_cpu_backend, .memory = replica->earlier},
                    &run->settings);
    const sd_state *actual = &replica->seen->state;
    const sd_state *expected = &replica->earlier->state;
    unsigned wrong = (same_numbers(&actual->parameters, &expected->parameters) ? 0 : PARAMETERS) |
                     (same_numbers(&actual->momentum, &expected->momentum) ? 0 : OPTIMIZER);
    replica->note->faulty |= wrong;
    if (wrong)
        sd_find(run, replica, SD_FAULT_COMPUTE, "its update does not follow from its gradients");
}

static bool update(sd_run *run)
{
    run->phase = SD_PHASE_UPDATE;
    SD_FOR_LOCAL (replica, run) {
        if (is_updated(run, replica))
            sd_model_update(&replica->model, &run->settings);
    }
    SD_FOR_LOCAL (replica, run) {
        if (is_updated(run, replica))
            check_update(run, replica);
    }
    sd_run_advance(run, sizeof(sd_network));
    return end_phase(run, 0);
}

bool sd_try_training(sd_run *run)
{
    sd_begin(run, SD_PHASE_BROADCAST);
    sd_replica *first = run->local;
    sd_parameters *buckets = NULL; /* the host's copy of those that replica 0 collects */
    if (first->index == 0) {
        buckets = sd_run_allocate(run, run->count, sizeof *buckets);
        sd_keep(run, sd_device_allocate(&first->model.queue.device, run->count * sizeof *buckets,
                                        &first->scratch, sd_run_error(run)));
    }
    SD_FOR_LOCAL (replica, run)
        sd_reset(run, replica, replica->index == 0);
    bool is_dp = run->options.mode == SD_MODE_DP;
    bool ok = sd_agree(run);
    while (ok && run->step < run->options.steps) {
        run->step++;
        ok = broadcast(run, is_dp || run->step == 1 ? PARAMETERS | BUFFERS : BUFFERS) &&
             forward(run) && backward(run) && exchange(run, buckets) && update(run);
    }
    ok = ok && (!is_dp || broadcast(run, PARAMETERS | GRADIENTS | BUFFERS));
    sd_release_scratch(run);
    free(buckets);
    return ok;
}
