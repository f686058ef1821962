#include "replica/seeded.h"

typedef enum purpose { FOR_STATE, FOR_BATCH, FOR_PATTERN, FOR_FACTORS } purpose;

static uint64_t start(uint64_t seed, purpose use, uint64_t major, uint64_t minor)
{
    return sd_mix(sd_mix(sd_mix(sd_mix(seed) + use) + major) + minor);
}

static void fill_uniform(uint64_t *counter, void *array, size_t size, float bound)
{
    float *numbers = array;
    for (size_t i = 0; i < size / sizeof *numbers; i++)
        numbers[i] = ((float)(sd_mix((*counter)++) >> 40) * 0x1p-23F - 1) * bound;
}

void sd_seeded_state(sd_state *state, uint64_t seed)
{
    uint64_t counter = start(seed, FOR_STATE, 0, 0);
    sd_parameters *p = &state->parameters;
    memset(state, 0, sizeof *state);
    fill_uniform(&counter, p->first_weight, sizeof p->first_weight, 1 / sqrtf(SD_INPUTS));
    fill_uniform(&counter, p->first_bias, sizeof p->first_bias, 1 / sqrtf(SD_INPUTS));
    fill_uniform(&counter, p->last_weight, sizeof p->last_weight, 1 / sqrtf(SD_HIDDEN));
    fill_uniform(&counter, p->last_bias, sizeof p->last_bias, 1 / sqrtf(SD_HIDDEN));
    for (size_t i = 0; i < SD_HIDDEN; i++)
        p->norm_weight[i] = state->buffers.running_variance[i] = 1;
}

/* The label is the position of the largest of the first inputs, so there is something to learn. */
void sd_seeded_batch(sd_training_batch *batch, uint64_t seed, uint64_t step, size_t replica)
{
    uint64_t counter = start(seed, FOR_BATCH, step, replica);
    fill_uniform(&counter, batch->inputs, sizeof batch->inputs, 2);
    for (size_t row = 0; row < SD_ROWS; row++) {
        int64_t label = 0;
        for (int64_t i = 1; i < SD_CLASSES; i++)
            label = batch->inputs[row][i] > batch->inputs[row][label] ? i : label;
        batch->labels[row] = label;
    }
}

void sd_seeded_pattern(void *data, size_t size, uint64_t seed, uint64_t round, size_t replica)
{
    uint64_t counter = start(seed, FOR_PATTERN, round, replica);
    uint8_t *bytes = data;
    uint64_t word;
    for (; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
        word = sd_mix(counter++);
        memcpy(bytes, &word, sizeof word);
    }
    word = sd_mix(counter);
    memcpy(bytes, &word, size);
}

void sd_seeded_factors(float *factors, size_t count, uint64_t seed)
{
    uint64_t counter = start(seed, FOR_FACTORS, 0, 0);
    fill_uniform(&counter, factors, count * sizeof *factors, 1);
}
