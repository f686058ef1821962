/* The arithmetic of the reference model, other than its matrix products. Each function computes
 * one item of a launch, and no two items write the same number: a back end may run them in any
 * order, or all at once, and gets the same bits. Matrices are row-major. */
#ifndef SD_DEVICE_KERNELS_H
#define SD_DEVICE_KERNELS_H

#include "device/stress.h"

/* PyTorch's defaults for BatchNorm, and the optimizer's settings. */
#define SD_NORM_EPSILON 1e-5F
#define SD_NORM_MOMENTUM 0.1F
#define SD_LEARNING_RATE 0.1F
#define SD_MOMENTUM 0.9F

/* An item is an element. */
typedef struct sd_add_bias_args {
    float *matrix;
    const float *bias;
    size_t columns;
} sd_add_bias_args;

SD_PORTABLE void sd_add_bias(const sd_add_bias_args *args, size_t i)
{
    args->matrix[i] += args->bias[i % args->columns];
}

/* An item is a column. */
typedef struct sd_sum_rows_args {
    float *sums;
    const float *matrix;
    size_t rows;
    size_t columns;
    float scale; /* of each term */
} sd_sum_rows_args;

SD_PORTABLE void sd_sum_rows(const sd_sum_rows_args *args, size_t column)
{
    float sum = 0;
    for (size_t row = 0; row < args->rows; row++)
        sum += args->matrix[row * args->columns + column] * args->scale;
    args->sums[column] = sum;
}

/* BatchNorm in training mode. An item is a column. */
typedef struct sd_norm_args {
    float *output;
    float *normalized; /* kept for the gradient, as is inverse_deviation */
    float *inverse_deviation;
    const float *input;
    const float *weight;
    const float *bias;
    float *running_mean; /* NULL leaves all three statistics alone */
    float *running_variance;
    uint64_t *batches;
    size_t rows;
    size_t columns;
} sd_norm_args;

SD_PORTABLE float sd_running_average(float average, float value)
{
    return (1 - SD_NORM_MOMENTUM) * average + SD_NORM_MOMENTUM * value;
}

SD_PORTABLE void sd_norm(const sd_norm_args *args, size_t column)
{
    size_t end = args->rows * args->columns;
    float rows = (float)args->rows;
    float sum = 0;
    for (size_t i = column; i < end; i += args->columns)
        sum += args->input[i];
    float mean = sum / rows;
    float squares = 0;
    for (size_t i = column; i < end; i += args->columns)
        squares += (args->input[i] - mean) * (args->input[i] - mean);
    float inverse = 1 / sqrtf(squares / rows + SD_NORM_EPSILON);
    args->inverse_deviation[column] = inverse;
    for (size_t i = column; i < end; i += args->columns) {
        args->normalized[i] = (args->input[i] - mean) * inverse;
        args->output[i] = args->normalized[i] * args->weight[column] + args->bias[column];
    }
    if (!args->running_mean)
        return;
    args->running_mean[column] = sd_running_average(args->running_mean[column], mean);
    args->running_variance[column] =
        sd_running_average(args->running_variance[column], squares / (rows - 1));
    if (column == 0)
        ++*args->batches;
}

/* An item is a column. */
typedef struct sd_norm_gradient_args {
    float *input_gradient;
    float *weight_gradient;
    float *bias_gradient;
    const float *output_gradient;
    const float *normalized;
    const float *inverse_deviation;
    const float *weight;
    size_t rows;
    size_t columns;
} sd_norm_gradient_args;

SD_PORTABLE void sd_norm_gradient(const sd_norm_gradient_args *args, size_t column)
{
    size_t end = args->rows * args->columns;
    float rows = (float)args->rows;
    float sum = 0;
    float weighted_sum = 0;
    for (size_t i = column; i < end; i += args->columns) {
        sum += args->output_gradient[i];
        weighted_sum += args->output_gradient[i] * args->normalized[i];
    }
    args->bias_gradient[column] = sum;
    args->weight_gradient[column] = weighted_sum;
    float scale = args->weight[column] * args->inverse_deviation[column];
    for (size_t i = column; i < end; i += args->columns) {
        float shared = (sum + args->normalized[i] * weighted_sum) / rows;
        args->input_gradient[i] = (args->output_gradient[i] - shared) * scale;
    }
}

/* Passes values where gate is positive or NaN: ReLU if the two are one array, and its gradient if
 * gate is its output. An item is an element. */
typedef struct sd_relu_args {
    float *values;
    const float *gate;
} sd_relu_args;

SD_PORTABLE void sd_relu(const sd_relu_args *args, size_t i)
{
    if (args->gate[i] <= 0)
        args->values[i] = 0;
}

/* Cross-entropy and its gradient. An item is a row. */
typedef struct sd_loss_args {
    float *losses;
    float *gradient;
    const float *logits;
    const int64_t *labels;
    size_t columns;
    float scale; /* 1 over the rows that the mean is taken of */
} sd_loss_args;

SD_PORTABLE void sd_loss(const sd_loss_args *args, size_t row)
{
    const float *logits = args->logits + row * args->columns;
    float largest = logits[0];
    for (size_t i = 1; i < args->columns; i++)
        largest = logits[i] > largest ? logits[i] : largest;
    float sum = 0;
    for (size_t i = 0; i < args->columns; i++)
        sum += expf(logits[i] - largest);
    /* The label is never an index: after a bad copy it may be any number. */
    args->losses[row] = NAN;
    for (size_t i = 0; i < args->columns; i++) {
        float probability = expf(logits[i] - largest) / sum;
        if (args->labels[row] == (int64_t)i) {
            args->losses[row] = logf(sum) - (logits[i] - largest);
            probability -= 1;
        }
        args->gradient[row * args->columns + i] = probability * args->scale;
    }
}

/* An item is an element. */
typedef struct sd_sgd_args {
    float *parameters;
    float *momentum; /* starts as 0 */
    const float *gradient;
} sd_sgd_args;

SD_PORTABLE void sd_sgd(const sd_sgd_args *args, size_t i)
{
    args->momentum[i] = SD_MOMENTUM * args->momentum[i] + args->gradient[i];
    args->parameters[i] -= SD_LEARNING_RATE * args->momentum[i];
}

/* Converts to float32 and scales. input may be output. An item is an element. */
typedef struct sd_widen_args {
    float *output;
    const void *input;
    sd_dtype dtype;
    float scale;
} sd_widen_args;

SD_PORTABLE void sd_widen(const sd_widen_args *args, size_t i)
{
    uint64_t bits = sd_scalar_load(args->input, i, sd_scalar_width(args->dtype));
    args->output[i] = (float)sd_scalar_value(args->dtype, bits) * args->scale;
}

/* clang-format off */
#define SD_EACH_KERNEL(X) \
    X(add_bias) X(sum_rows) X(norm) X(norm_gradient) X(relu) X(loss) X(sgd) X(widen) \
    X(make_factors) X(transform) X(predict)
/* clang-format on */

#define SD_KERNEL_NAME(name) SD_KERNEL_##name,
#define SD_KERNEL_ARGS(name) sd_##name##_args name;

typedef enum sd_kernel { SD_EACH_KERNEL(SD_KERNEL_NAME) } sd_kernel;

typedef struct sd_launch {
    sd_kernel kernel;
    size_t items;
    union {
        SD_EACH_KERNEL(SD_KERNEL_ARGS)
    } args;
} sd_launch;

/* A pointer to a launch, as in SD_LAUNCH(relu, count, .values = x, .gate = x). */
#define SD_LAUNCH(name, count, ...) \
    (&(const sd_launch){SD_KERNEL_##name, count, {.name = {__VA_ARGS__}}})

#endif
