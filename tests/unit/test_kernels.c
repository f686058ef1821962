/* The kernels' arithmetic, on the host. Comparisons are in gpu/test_device.c. */
#include "numeric/widen.h"
#include "replica/reference.h"
#include "replica/seeded.h"

#include "support.h"

#define RUN(...) sd_cpu_backend.launch(NULL, SD_LAUNCH(__VA_ARGS__))

START_TEST(scalars_decode_as_tensors_do)
{
    sd_dtype dtype = (sd_dtype)_i;
    size_t width = sd_scalar_width(dtype);
    ck_assert_uint_eq(width, sd_dtype_size(dtype));
    for (uint64_t i = 0; i <= UINT16_MAX; i++) {
        uint64_t bits = width <= 2 ? i : sd_mix(i);
        double expected;
        sd_to_doubles(dtype, &bits, 1, &expected);
        double actual = sd_scalar_value(dtype, sd_scalar_load(&bits, 0, width));
        if (actual != expected && !(isnan(actual) && isnan(expected)))
            ck_abort_msg("%s: %g, not %g", sd_dtype_name(dtype), actual, expected);
    }
}
END_TEST

START_TEST(batch_norm_uses_the_biased_variance_and_keeps_the_unbiased)
{
    const float input[] = {1, 50, 3, 50};
    float output[4];
    float normalized[4];
    float inverse[2];
    float mean[] = {10, 0};
    float variance[] = {1, 1};
    uint64_t batches = 4;
    RUN(norm, 2, output, normalized, inverse, input, (float[]){2, 3}, (float[]){0.5F, 7}, mean,
        variance, &batches, .rows = 2, .columns = 2);
    ck_assert_float_eq_tol(output[0], -1.49999F, 1e-6F);
    ck_assert_float_eq_tol(output[2], 2.49999F, 1e-6F);
    ck_assert(output[1] == 7 && output[3] == 7 && batches == 5);
    ck_assert_float_eq_tol(mean[0], 9.2F, 1e-6F);
    ck_assert_float_eq_tol(variance[0], 1.1F, 1e-6F);
    ck_assert_float_eq_tol(variance[1], 0.9F, 1e-6F);
}
END_TEST

START_TEST(the_loss_takes_large_logits_and_any_label)
{
    const float logits[] = {1000, 1000, -1000, 0, 0, 0};
    float losses[2];
    float gradient[6];
    RUN(loss, 2, losses, gradient, logits, (int64_t[]){1, INT64_MIN}, .columns = 3, .scale = 2);
    ck_assert_float_eq_tol(losses[0], 0.693147F, 1e-6F);
    ck_assert(gradient[0] == 1 && gradient[1] == -1 && gradient[2] == 0 && isnan(losses[1]));
}
END_TEST

START_TEST(relu_keeps_nan_and_sgd_keeps_momentum)
{
    float values[] = {-1, 0, 2, NAN};
    RUN(relu, 4, values, values);
    ck_assert(values[0] == 0 && values[1] == 0 && values[2] == 2 && isnan(values[3]));
    float parameter = 1;
    float momentum = 0;
    RUN(sgd, 1, &parameter, &momentum, (float[]){2});
    RUN(sgd, 1, &parameter, &momentum, (float[]){2});
    ck_assert_float_eq_tol(momentum, 3.8F, 1e-6F);
    ck_assert_float_eq_tol(parameter, 0.42F, 1e-6F);
}
END_TEST

/* Among others, this shows that the float64 judge notices an error in any parameter's gradient. */
START_TEST(the_model_agrees_with_float64)
{
    static sd_network network;
    static sd_reference reference;
    sd_training_settings settings = {.loss_scale = 1.0F / SD_ROWS};
    sd_device_model model = {.queue.ops = &sd_cpu_backend, .memory = &network};
    sd_seeded_state(&network.state, (uint64_t)_i);
    for (uint64_t step = 1; step <= 20; step++) {
        sd_buffers before = network.state.buffers;
        sd_seeded_batch(&network.batch, (uint64_t)_i, step, 0);
        sd_model_update(&model, &settings);
        sd_model_forward(&model, false);
        sd_model_backward(&model, &settings);
        ck_assert_double_lt(sd_outputs_error(&reference, &network), SD_TOLERANCE / 20);
        ck_assert_double_lt(sd_buffers_error(&reference, &before, &network.state.buffers),
                            SD_TOLERANCE / 20);
        ck_assert_double_lt(sd_gradients_error(&reference, &network, &settings), SD_TOLERANCE / 20);
    }
    ((float *)&network.state.gradients)[sd_network_entries[_i].offset / sizeof(float)] += 1e-3F;
    ck_assert_double_gt(sd_gradients_error(&reference, &network, &settings), SD_TOLERANCE);
    network.outputs.logits[3][4] = NAN;
    ck_assert_double_gt(sd_outputs_error(&reference, &network), SD_TOLERANCE);
}
END_TEST

static uint64_t checksum_of(const void *data, size_t size)
{
    uint64_t sum = 0;
    sd_cpu_backend.checksum(NULL, data, size, &sum);
    return sum;
}

START_TEST(a_checksum_depends_on_each_byte_and_not_on_the_address)
{
    _Alignas(8) uint8_t aligned[21];
    _Alignas(8) uint8_t shifted[24];
    sd_seeded_pattern(aligned, sizeof aligned, 0, 0, 0);
    memcpy(shifted + 3, aligned, sizeof aligned);
    uint64_t original = checksum_of(aligned, sizeof aligned);
    ck_assert_uint_eq(checksum_of(shifted + 3, sizeof aligned), original);
    for (size_t i = 0; i < sizeof aligned; i++) {
        aligned[i] ^= 1;
        ck_assert_uint_ne(checksum_of(aligned, sizeof aligned), original);
        aligned[i] ^= 1;
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, scalars_decode_as_tensors_do, SD_FLOAT32, SD_BOOL + 1);
    tcase_add_loop_test(tests, scalars_decode_as_tensors_do, SD_FLOAT8_E4M3FN,
                        SD_FLOAT8_E8M0FNU + 1);
    tcase_add_loop_test(tests, scalars_decode_as_tensors_do, SD_FLOAT8_E5M3FNU,
                        SD_FLOAT8_E5M3FNU + 1);
    tcase_add_test(tests, batch_norm_uses_the_biased_variance_and_keeps_the_unbiased);
    tcase_add_test(tests, the_loss_takes_large_logits_and_any_label);
    tcase_add_test(tests, relu_keeps_nan_and_sgd_keeps_momentum);
    tcase_add_loop_test(tests, the_model_agrees_with_float64, 0, SD_NETWORK_ENTRIES);
    tcase_add_test(tests, a_checksum_depends_on_each_byte_and_not_on_the_address);
}
