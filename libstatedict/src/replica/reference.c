#include "replica/reference.h"

/* unit is what counts as a number of size 1. */
static double error_of(const void *actual, const void *expected, size_t count, double unit)
{
    const float *numbers = actual;
    const double *references = expected;
    double largest = unit;
    double error = 0;
    for (size_t i = 0; i < count; i++) {
        if (isnan(numbers[i]))
            return INFINITY;
        largest = fmax(largest, fabs(references[i]));
        error = fmax(error, fabs(numbers[i] - references[i]));
    }
    return error / largest;
}

#define ERROR_OF(actual, expected) error_of(actual, expected, sizeof(actual) / sizeof(float), 1)

static void normalize(sd_reference *r, const sd_parameters *p, size_t unit)
{
    double mean = 0;
    double variance = 0;
    for (size_t row = 0; row < SD_ROWS; row++)
        mean += r->hidden[row][unit] / SD_ROWS;
    for (size_t row = 0; row < SD_ROWS; row++)
        variance += (r->hidden[row][unit] - mean) * (r->hidden[row][unit] - mean) / SD_ROWS;
    for (size_t row = 0; row < SD_ROWS; row++) {
        double normalized = (r->hidden[row][unit] - mean) / sqrt(variance + SD_NORM_EPSILON);
        r->normalized[row][unit] = normalized;
        r->activations[row][unit] = fmax(0, normalized * p->norm_weight[unit] + p->norm_bias[unit]);
    }
    r->mean[unit] = mean;
    r->variance[unit] = variance;
}

double sd_outputs_error(sd_reference *reference, const sd_network *network)
{
    const sd_parameters *p = &network->state.parameters;
    for (size_t unit = 0; unit < SD_HIDDEN; unit++) {
        for (size_t row = 0; row < SD_ROWS; row++) {
            double sum = p->first_bias[unit];
            for (size_t i = 0; i < SD_INPUTS; i++)
                sum += (double)network->batch.inputs[row][i] * p->first_weight[unit][i];
            reference->hidden[row][unit] = sum;
        }
        normalize(reference, p, unit);
    }
    for (size_t row = 0; row < SD_ROWS; row++) {
        for (size_t label = 0; label < SD_CLASSES; label++) {
            double sum = p->last_bias[label];
            for (size_t unit = 0; unit < SD_HIDDEN; unit++)
                sum += reference->activations[row][unit] * p->last_weight[label][unit];
            reference->logits[row][label] = sum;
        }
    }
    const sd_outputs *out = &network->outputs;
    return fmax(fmax(ERROR_OF(out->hidden, reference->hidden),
                     ERROR_OF(out->activations, reference->activations)),
                ERROR_OF(out->logits, reference->logits));
}

double sd_buffers_error(const sd_reference *reference, const sd_buffers *before,
                        const sd_buffers *after)
{
    double mean[SD_HIDDEN];
    double variance[SD_HIDDEN];
    for (size_t unit = 0; unit < SD_HIDDEN; unit++) {
        double unbiased = reference->variance[unit] * SD_ROWS / (SD_ROWS - 1);
        mean[unit] = before->running_mean[unit];
        mean[unit] += SD_NORM_MOMENTUM * (reference->mean[unit] - mean[unit]);
        variance[unit] = before->running_variance[unit];
        variance[unit] += SD_NORM_MOMENTUM * (unbiased - variance[unit]);
    }
    if (after->batches != before->batches + 1)
        return INFINITY;
    return fmax(ERROR_OF(after->running_mean, mean), ERROR_OF(after->running_variance, variance));
}

#define GRADIENT(reference, field) \
    ((reference)->gradients + offsetof(sd_parameters, field) / sizeof(float))

static void differentiate_loss(sd_reference *r, const sd_training_batch *batch, double scale,
                               size_t row)
{
    for (size_t label = 0; label < SD_CLASSES; label++) {
        double odds = 0;
        for (size_t other = 0; other < SD_CLASSES; other++)
            odds += exp(r->logits[row][other] - r->logits[row][label]);
        double gradient = (1 / odds - (batch->labels[row] == (int64_t)label)) * scale;
        r->logits_gradient[row][label] = gradient;
        GRADIENT(r, last_bias)[label] += gradient;
        for (size_t unit = 0; unit < SD_HIDDEN; unit++)
            GRADIENT(r, last_weight)
        [label * SD_HIDDEN + unit] += gradient * r->activations[row][unit];
    }
}

/* Which side of 0 an activation falls on is the replica's own call: within rounding of 0, either is
 * right, and the gradients differ by far more than the tolerance. */
static void differentiate_unit(sd_reference *r, const sd_network *network, size_t unit)
{
    const sd_parameters *p = &network->state.parameters;
    double incoming[SD_ROWS] = {0};
    double *bias = GRADIENT(r, norm_bias) + unit;
    double *weight = GRADIENT(r, norm_weight) + unit;
    for (size_t row = 0; row < SD_ROWS; row++) {
        for (size_t label = 0; network->outputs.activations[row][unit] > 0 && label < SD_CLASSES;
             label++)
            incoming[row] += r->logits_gradient[row][label] * p->last_weight[label][unit];
        *bias += incoming[row];
        *weight += incoming[row] * r->normalized[row][unit];
    }
    for (size_t row = 0; row < SD_ROWS; row++) {
        double centred = incoming[row] - (*bias + *weight * r->normalized[row][unit]) / SD_ROWS;
        double gradient =
            centred * p->norm_weight[unit] / sqrt(r->variance[unit] + SD_NORM_EPSILON);
        GRADIENT(r, first_bias)[unit] += gradient;
        for (size_t i = 0; i < SD_INPUTS; i++)
            GRADIENT(r, first_weight)
        [unit * SD_INPUTS + i] += gradient * network->batch.inputs[row][i];
    }
}

double sd_gradients_error(sd_reference *reference, const sd_network *network,
                          const sd_training_settings *settings)
{
    memset(reference->gradients, 0, sizeof reference->gradients);
    for (size_t row = 0; row < SD_ROWS; row++)
        differentiate_loss(reference, &network->batch, settings->loss_scale, row);
    for (size_t unit = 0; unit < SD_HIDDEN; unit++)
        differentiate_unit(reference, network, unit);
    for (size_t i = 0; i < SD_NETWORK_ENTRIES; i++) {
        const sd_network_entry *entry = &sd_network_entries[i];
        if (settings->frozen[i])
            memset(reference->gradients + entry->offset / sizeof(float), 0,
                   sd_network_entry_count(entry) * sizeof(double));
    }
    return error_of(&network->state.gradients, reference->gradients, SD_PARAMETER_NUMBERS,
                    (double)settings->loss_scale * SD_ROWS);
}
