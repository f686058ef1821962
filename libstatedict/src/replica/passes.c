#include "replica/passes.h"

#include "replica/exchange.h"
#include "replica/findings.h"
#include "replica/seeded.h"

const sd_part_layout sd_parts[SD_PART_COUNT] = {
    [SD_PART_PARAMETERS] = {"parameters", offsetof(sd_state, parameters), sizeof(sd_parameters)},
    [SD_PART_GRADIENTS] = {"gradients", offsetof(sd_state, gradients), sizeof(sd_parameters)},
    [SD_PART_BUFFERS] = {"buffers", offsetof(sd_state, buffers), sizeof(sd_buffers)},
    [SD_PART_OPTIMIZER] = {"momentum", offsetof(sd_state, momentum), sizeof(sd_parameters)},
};

void sd_look(sd_run *run, sd_replica *replica, unsigned written)
{
    sd_network *before = replica->seen;
    replica->seen = replica->earlier;
    replica->earlier = before;
    sd_fetch(run, replica, replica->seen, replica->model.memory, sizeof(sd_network));
    for (size_t part = 0; part < SD_PART_COUNT; part++) {
        if (written >> part & 1 ||
            sd_same_bits(sd_part_of(before, part), sd_part_of(replica->seen, part),
                         sd_parts[part].size))
            continue;
        replica->note->faulty |= 1U << part;
        sd_find(run, replica, SD_FAULT_COMPUTE,
                "its %s changed in memory while nothing wrote there", sd_parts[part].name);
    }
}

void sd_reset(sd_run *run, sd_replica *replica, bool with_model)
{
    memset(replica->earlier, 0, sizeof(sd_network));
    if (with_model)
        sd_seeded_state(&replica->earlier->state, run->options.seed);
    sd_deliver(run, replica, replica->model.memory, replica->earlier, replica->seen,
               sizeof(sd_network));
}

void sd_deal_batch(sd_run *run)
{
    sd_training_batch batch;
    SD_FOR_LOCAL (replica, run) {
        sd_seeded_batch(&batch, run->options.seed, run->step, run->step ? replica->index : 0);
        sd_deliver(run, replica, &replica->model.memory->batch, &batch, &replica->seen->batch,
                   sizeof batch);
    }
}

static void judge_error(sd_run *run, sd_replica *replica, double error, const char *what)
{
    replica->note->number = fmax(replica->note->number, error);
    if (error > SD_TOLERANCE)
        sd_find(run, replica, SD_FAULT_COMPUTE,
                "its %s are off by %.2g against float64, where %g is allowed", what, error,
                SD_TOLERANCE);
}

void sd_checked_forward(sd_run *run, bool judge)
{
    SD_FOR_LOCAL (replica, run)
        sd_model_forward(&replica->model, true);
    SD_FOR_LOCAL (replica, run)
        sd_look(run, replica, 0);
    SD_FOR_LOCAL (replica, run)
        sd_model_forward(&replica->model, false);
    SD_FOR_LOCAL (replica, run) {
        sd_look(run, replica, SD_PART(BUFFERS));
        const sd_network *now = replica->seen;
        const sd_network *before = replica->earlier;
        if (!sd_same_bits(&now->outputs, &before->outputs, sizeof now->outputs))
            sd_find(run, replica, SD_FAULT_COMPUTE,
                    "two forward passes on the same inputs gave different outputs");
        replica->note->number = 0;
        if (!judge || replica->note->spoiled)
            continue;
        judge_error(run, replica, sd_outputs_error(run->reference, now), "outputs");
        double error =
            sd_buffers_error(run->reference, &before->state.buffers, &now->state.buffers);
        judge_error(run, replica, error, "BatchNorm statistics");
        replica->note->faulty |= error > SD_TOLERANCE ? SD_PART(BUFFERS) : 0;
    }
}

void sd_checked_backward(sd_run *run, bool judge)
{
    for (int pass = 0; pass < 2; pass++) {
        SD_FOR_LOCAL (replica, run)
            sd_model_backward(&replica->model, &run->settings);
        SD_FOR_LOCAL (replica, run)
            sd_look(run, replica, SD_PART(GRADIENTS));
    }
    SD_FOR_LOCAL (replica, run) {
        const sd_network *now = replica->seen;
        bool steady = sd_same_bits(&now->state.gradients, &replica->earlier->state.gradients,
                                   sizeof(sd_parameters));
        if (!steady)
            sd_find(run, replica, SD_FAULT_COMPUTE,
                    "two backward passes on the same inputs gave different gradients");
        double error = 0;
        if (judge && !replica->note->spoiled) {
            sd_outputs_error(run->reference, now);
            error = sd_gradients_error(run->reference, now, &run->settings);
            judge_error(run, replica, error, "gradients");
        }
        replica->note->faulty |= !steady || error > SD_TOLERANCE ? SD_PART(GRADIENTS) : 0;
    }
}

/* The model comes straight from the host, so no copy between devices can be mistaken for this. */
bool sd_try_probe(sd_run *run)
{
    sd_begin(run, SD_PHASE_PROBE);
    SD_FOR_LOCAL (replica, run)
        sd_reset(run, replica, true);
    sd_deal_batch(run);
    sd_checked_forward(run, true);
    sd_checked_backward(run, true);
    SD_FOR_LOCAL (replica, run)
        replica->note->digests[0] = sd_digest_of(run, &replica->seen->outputs, sizeof(sd_outputs));
    if (!sd_agree(run))
        return false;
    sd_replica_summary *summary = &run->report->summary;
    for (size_t i = 0; i < run->count; i++)
        summary->probe_error = fmax(summary->probe_error, run->notes[i].number);
    sd_find_dissent(run, "its output for the probe batch");
    return sd_agree(run);
}
