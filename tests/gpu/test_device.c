/* Loading, saving, wrapping and comparing. It runs on the test double, and on real GPUs. */
#include "device/stress.h"
#include "numeric/dtype.h"
#include "tensor/tensor.h"

#include "gpu_support.h"

#include <math.h>
#include <stdio.h>

static const char *const FILES[] = {
    "tensors/views.pt",
    "tensors/dtypes_untyped_storage.pt",
    "tensors/dtypes_typed_storage.pt",
    "tensors/conj_neg.pt",
    "tensors/quantized.pt",
    "tensors/scalars_and_empty.pt",
    "tensors/sparse.pt",
    "tensors/meta.pt",
    "constructed/big_endian.pt",
    "constructed/rezipped_deflate.pt",
    "legacy/v2_14_views_and_dtypes.pth",
    "whole_model/dataparallel_cuda0.pt",
};

START_TEST(a_file_survives_a_gpu)
{
    sd_checkpoint *original = open_fixture(FILES[_i]);
    sd_checkpoint *first = loaded(open_fixture(FILES[_i]), "cuda:0");
    sd_checkpoint *last = loaded(open_fixture(FILES[_i]), last_gpu());
    ck_assert_uint_eq(count_differences(original, first), 0);
    ck_assert_uint_eq(count_differences(first, last), 0);
    sd_checkpoint *saved;
    OK(sd_checkpoint_save(last, scratch_path("saved.pt"), NULL, &err));
    OK(sd_checkpoint_open(&saved, scratch_path("saved.pt"), NULL, &err));
    OK(sd_checkpoint_check(saved, NULL, NULL, NULL, &err));
    ck_assert_uint_eq(count_differences(original, saved), 0);
    sd_checkpoint_free(saved);
    sd_checkpoint_free(last);
    sd_checkpoint_free(first);
    sd_checkpoint_free(original);
}
END_TEST

START_TEST(tied_weights_share_their_memory)
{
    sd_dict *dict;
    OK(sd_dict_open(&dict, fixture_path("tensors/tied_weights.pt"), NULL, NULL, &err));
    ck_assert_ptr_null(sd_tensor_device_data(sd_dict_tensor(dict, 0), NULL));
    OK(sd_dict_map_location(dict, last_gpu(), NULL, &err));
    OK(sd_dict_load(dict, NULL, &err));
    size_t shared = 0;
    for (size_t i = 0; i < sd_dict_count(dict); i++) {
        const sd_tensor *a = sd_dict_tensor(dict, i);
        int gpu = -1;
        struct cudaPointerAttributes where;
        CUDA(cudaPointerGetAttributes(&where, sd_tensor_device_data(a, &gpu)));
        ck_assert(where.type == cudaMemoryTypeDevice && where.device == gpu);
        ck_assert_int_eq(gpu, strtol(last_gpu() + strlen("cuda:"), NULL, 10));
        ck_assert_ptr_null(sd_tensor_data(a, 1));
        for (size_t j = 0; j < i; j++)
            shared += sd_tensor_device_data(a, NULL) ==
                      sd_tensor_device_data(sd_dict_tensor(dict, j), NULL);
    }
    ck_assert_uint_eq(shared, 3); /* pairs among three tied tensors */
    OK(sd_dict_save(dict, scratch_path("tied.pt"), NULL, &err));
    sd_dict_free(dict);
    OK(sd_dict_open(&dict, scratch_path("tied.pt"), NULL, NULL, &err));
    ck_assert_str_eq(sd_tensor_device(sd_dict_tensor(dict, 0)), last_gpu());
    sd_dict_free(dict);
}
END_TEST

/* Many pieces on several threads, with an odd end. */
enum { LARGE = (70 << 20) + 12345 };

START_TEST(a_large_storage_is_loaded_and_checked)
{
    sd_checkpoint *original = random_checkpoint(LARGE, 1);
    sd_checkpoint *copy;
    sd_work_options work = {sizeof work, .threads = 4};
    sd_check_totals totals;
    OK(sd_checkpoint_save(original, scratch_path("large.pt"), NULL, &err));
    OK(sd_checkpoint_open(&copy, scratch_path("large.pt"), NULL, &err));
    OK(sd_checkpoint_load(moved(copy, "cuda:0"), NULL, &work, &totals, &err));
    ck_assert(totals.storages == 1 && totals.bytes == LARGE && totals.unchecked_storages == 0);
    ck_assert_uint_eq(count_differences(original, copy), 0);
    sd_checkpoint_free(copy);

    FILE *file = fopen(scratch_path("large.pt"), "r+");
    ck_assert(file && fseek(file, LARGE / 2, SEEK_SET) == 0 && fputs("damage", file) >= 0);
    ck_assert_int_eq(fclose(file), 0);
    OK(sd_checkpoint_open(&copy, scratch_path("large.pt"), NULL, &err));
    FAILS(sd_checkpoint_load(moved(copy, "cuda:0"), NULL, &work, NULL, &err), SD_ERR_CHECKSUM,
          "the data of 't'");
    ck_assert_ptr_null(sd_tensor_device_data(tensor_at(copy, "t"), NULL));
    sd_checkpoint_free(copy);
    sd_checkpoint_free(original);
}
END_TEST

START_TEST(the_current_device_counts_and_stays)
{
    int count;
    int current;
    CUDA(cudaGetDeviceCount(&count));
    CUDA(cudaSetDevice(count - 1));
    sd_checkpoint *first = loaded(random_checkpoint(100, 1), "cuda:0");
    sd_checkpoint *plain = loaded(random_checkpoint(100, 1), "cuda");
    ck_assert_str_eq(sd_tensor_device(tensor_at(plain, "t")), last_gpu());
    ck_assert_uint_eq(count_differences(first, plain), 0);
    sd_checkpoint_free(plain);
    sd_checkpoint_free(first);
    CUDA(cudaGetDevice(&current));
    ck_assert_int_eq(current, count - 1);
}
END_TEST

static void count_call(void *calls)
{
    ++*(int *)calls;
}

START_TEST(a_callers_memory_is_wrapped)
{
    void *memory;
    cudaStream_t stream;
    CUDA(cudaSetDevice(0));
    CUDA(cudaMalloc(&memory, 4000));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA(cudaMemsetAsync(memory, 7, 4000, stream)); /* still pending at the call */
    int released = 0;
    sd_storage_options options = {sizeof options, .release = count_call, .context = &released};
    sd_storage *storage;
    sd_tensor *tensor;
    OK(sd_storage_wrap_device(&storage, memory, 4000, &options, &err));
    OK(sd_tensor_new(&tensor, storage, SD_INT32, 1, (int64_t[]){2},
                     &(sd_tensor_options){sizeof(sd_tensor_options), .offset = 998}, &err));
    sd_storage_free(storage);
    ck_assert_str_eq(sd_tensor_device(tensor), "cuda:0");
    ck_assert_ptr_eq(sd_tensor_device_data(tensor, NULL), (int32_t *)memory + 998);
    int32_t values[2];
    OK(sd_tensor_copy(tensor, values, sizeof values, &err));
    ck_assert(values[0] == 0x07070707 && values[1] == 0x07070707 && released == 0);
    sd_tensor_free(tensor);
    ck_assert_int_eq(released, 1);

    FAILS(sd_storage_wrap_device(&storage, values, sizeof values, &options, &err), SD_ERR_ARGUMENT,
          "sd_storage_wrap()");
    FAILS(sd_storage_wrap_device(&storage, memory, (size_t)1 << 42, &options, &err),
          SD_ERR_ARGUMENT, "not all in one GPU's memory");
    ck_assert_int_eq(released, 1);
    CUDA(cudaStreamDestroy(stream));
    CUDA(cudaFree(memory));
}
END_TEST

START_TEST(a_missing_gpu_is_named)
{
    sd_checkpoint *checkpoint = moved(random_checkpoint(8, 1), "cuda:99");
    FAILS(sd_checkpoint_load(checkpoint, NULL, NULL, NULL, &err), SD_ERR_DEVICE, "no such GPU");
    ck_assert_int_eq(sd_error_cause(&err), SD_CAUSE_GPU_UNUSABLE);
    sd_checkpoint_free(checkpoint);
}
END_TEST

enum { ROWS = 67, COLUMNS = 131, NUMBERS = ROWS * COLUMNS + 1 };

static void set_view(sd_checkpoint *checkpoint, const char *path, const sd_storage *storage,
                     sd_dtype dtype, int64_t offset, const int64_t *strides, int signs)
{
    sd_tensor_options options = {sizeof options, .strides = strides, .offset = offset};
    sd_tensor *tensor;
    OK(sd_tensor_new(&tensor, storage, dtype, 2, (int64_t[]){ROWS, COLUMNS}, &options, &err));
    tensor->neg = signs & 1 && dtype != SD_BOOL;
    tensor->conj = signs & 2 && sd_dtype_describe(dtype)->family == SD_FAMILY_COMPLEX;
    OK(sd_checkpoint_set_tensor(checkpoint, path, tensor, &err));
    sd_tensor_free(tensor);
}

/* Random bits, so with NaNs and infinities. The other side has one byte in rarity changed. */
static sd_checkpoint *views_of(sd_dtype dtype, bool other, size_t rarity)
{
    static uint8_t data[NUMBERS * 16];
    size_t size = NUMBERS * sd_dtype_size(dtype);
    fill_random(data, size, dtype);
    for (size_t i = size - 1; other && i < size; i -= rarity)
        data[i] ^= (uint8_t)(1U << i % 7);
    sd_storage *storage;
    sd_checkpoint *checkpoint;
    OK(sd_storage_copy(&storage, data, size, NULL, &err));
    OK(sd_checkpoint_new(&checkpoint, &err));
    set_view(checkpoint, "aligned", storage, dtype, 0, NULL, 0);
    set_view(checkpoint, "offset", storage, dtype, 1, NULL, 0);
    set_view(checkpoint, "transposed", storage, dtype, 1, (int64_t[]){1, ROWS}, 0);
    set_view(checkpoint, "expanded", storage, dtype, 1, (int64_t[]){other ? 0 : COLUMNS, 1}, 0);
    set_view(checkpoint, "negated", storage, dtype, 0, NULL, other ? 1 : 3);
    set_view(checkpoint, "opposite", storage, dtype, 0, NULL, other ? 1 : 0);
    sd_storage_free(storage);
    return checkpoint;
}

/* hypot() may differ in its last bits. */
static bool is_near(double a, double b)
{
    return a == b || (isnan(a) && isnan(b)) || fabs(a - b) <= 1e-14 * fabs(b);
}

/* A GPU sums a few products at a time in float32. */
static bool is_close(double a, double b, double slack)
{
    return is_near(a, b) || fabs(a - b) <= 1e-6 * fabs(b) + slack;
}

static void expect_same_findings(const sd_diff *actual, const sd_diff *expected)
{
    ck_assert_uint_eq(sd_diff_count(actual), sd_diff_count(expected));
    ck_assert_uint_eq(sd_diff_summarize(actual)->tolerated, sd_diff_summarize(expected)->tolerated);
    ck_assert_uint_eq(sd_diff_summarize(actual)->bytes, sd_diff_summarize(expected)->bytes);
    for (size_t i = 0; i < sd_diff_count(actual); i++) {
        const sd_difference *a = sd_diff_at(actual, i);
        const sd_difference *b = sd_diff_at(expected, i);
        ck_assert_uint_eq(a->count, b->count);
        ck_assert_uint_eq(a->first_index, b->first_index);
        ck_assert_uint_eq(a->nonfinite, b->nonfinite);
        ck_assert_msg(is_near(a->max_abs, b->max_abs) && is_near(a->max_rel, b->max_rel),
                      "%g and %g, not %g and %g", a->max_abs, a->max_rel, b->max_abs, b->max_rel);
        ck_assert_msg(is_close(a->rel_l2, b->rel_l2, 0) && is_close(a->cosine, b->cosine, 1e-7),
                      "%.9g and %.9g, not %.9g and %.9g", a->rel_l2, a->cosine, b->rel_l2,
                      b->cosine);
    }
}

static void compare_both_ways(sd_dtype dtype, size_t rarity, bool tolerate, const char *other_gpu)
{
    sd_diff_options options = {sizeof options, .tolerate = tolerate, .rtol = 0.01, .atol = 2};
    sd_checkpoint *sides[] = {views_of(dtype, false, rarity), views_of(dtype, true, rarity),
                              loaded(views_of(dtype, false, rarity), "cuda:0"),
                              loaded(views_of(dtype, true, rarity), other_gpu)};
    sd_diff *on_host;
    sd_diff *on_gpu;
    OK(sd_diff_new(&on_host, sides[0], sides[1], &options, &err));
    OK(sd_diff_new(&on_gpu, sides[2], sides[3], &options, &err));
    ck_assert(tolerate || sd_diff_count(on_host) >= 4);
    expect_same_findings(on_gpu, on_host);
    sd_diff_free(on_gpu);
    sd_diff_free(on_host);
    for (size_t i = 0; i < 4; i++)
        sd_checkpoint_free(sides[i]);
}

START_TEST(a_gpu_finds_what_the_host_finds)
{
    sd_dtype dtype = (sd_dtype)_i;
    if (sd_dtype_describe(dtype)->family == SD_FAMILY_QUANTIZED)
        dtype = sd_dtype_describe(dtype)->scalar;
    compare_both_ways(dtype, 3, false, "cuda:0");
    compare_both_ways(dtype, 1009, false, last_gpu());
    compare_both_ways(dtype, 5, true, "cuda:0");
}
END_TEST

/* Finite numbers like weights, in several tiles for each thread. The other side is near, far, equal
 * or zero in stretches, and one stretch is too small for squares in float32. */
static sd_checkpoint *weights_of(sd_dtype dtype, size_t count, bool other)
{
    size_t width = sd_dtype_size(dtype);
    void *data = malloc(count * width);
    ck_assert_ptr_nonnull(data);
    for (size_t i = 0; i < count; i++) {
        size_t kind = i / 20000 % 5;
        double value = sd_random_number(dtype, sd_mix(i));
        double noise = sd_random_number(dtype, sd_mix(~i));
        value = !other || kind == 2 ? value
                : kind == 1         ? noise
                : kind == 3         ? 0
                                    : value * (1 + noise / 512);
        value *= kind == 4 && dtype != SD_FLOAT16 ? 0x1p-80 : 1;
        sd_scalar_store(data, i, width, sd_encode(dtype, value));
    }
    sd_tensor *tensor = make_tensor(dtype, 1, (int64_t[]){(int64_t)count}, data);
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_new(&checkpoint, &err));
    OK(sd_checkpoint_set_tensor(checkpoint, "t", tensor, &err));
    sd_tensor_free(tensor);
    free(data);
    return checkpoint;
}

START_TEST(the_screen_of_floats_changes_no_result)
{
    static const sd_dtype dtypes[] = {SD_FLOAT32, SD_FLOAT16, SD_BFLOAT16};
    size_t count = (20 << 20) / sd_dtype_size(dtypes[_i]) + 77;
    sd_checkpoint *a = weights_of(dtypes[_i], count, false);
    sd_checkpoint *b = weights_of(dtypes[_i], count, true);
    sd_diff *diffs[4];
    for (size_t i = 0; i < 4; i++) {
        sd_diff_options options = {sizeof options, .tolerate = i % 2, .rtol = 0.005, .atol = 1e-3};
        if (i == 2) {
            loaded(a, "cuda:0");
            loaded(b, "cuda:0");
        }
        OK(sd_diff_new(&diffs[i], a, b, &options, &err));
    }
    for (size_t i = 0; i < 2; i++) {
        ck_assert_double_gt(sd_diff_at(diffs[i], 0)->rel_l2, 0.5);
        expect_same_findings(diffs[2 + i], diffs[i]);
        sd_diff_free(diffs[2 + i]);
        sd_diff_free(diffs[i]);
    }
    sd_checkpoint_free(a);
    sd_checkpoint_free(b);
}
END_TEST

/* More than one pass of the grid, and more tensors than are queued at a time. */
START_TEST(one_difference_is_found_among_many_bytes_and_tensors)
{
    sd_checkpoint *sides[] = {random_checkpoint(LARGE, 1), random_checkpoint(LARGE, 1)};
    ((uint8_t *)sd_tensor_data(tensor_at(sides[1], "t"), 1))[LARGE - 20000] ^= 1;
    for (size_t i = 0; i < 1200; i++) {
        sd_tensor *tensor = make_tensor(SD_INT64, 0, NULL, &(size_t){i == 1199 ? 0 : i / 2});
        char key[16];
        snprintf(key, sizeof key, "k%zu", i / 2);
        OK(sd_checkpoint_set_tensor(sides[i % 2], key, tensor, &err));
        sd_tensor_free(tensor);
    }
    sd_diff *diff;
    OK(sd_diff_new(&diff, loaded(sides[0], "cuda:0"), loaded(sides[1], "cuda:0"), NULL, &err));
    ck_assert_uint_eq(sd_diff_count(diff), 2);
    ck_assert(sd_diff_at(diff, 0)->max_abs == 599 && sd_diff_at(diff, 1)->count == 1);
    ck_assert_uint_eq(sd_diff_at(diff, 1)->first_index, LARGE - 20000);
    sd_diff_free(diff);
    sd_checkpoint_free(sides[0]);
    sd_checkpoint_free(sides[1]);
}
END_TEST

START_TEST(the_replicas_on_all_gpus_are_equal)
{
    sd_checkpoint *weights = open_fixture("tensors/dtypes_untyped_storage.pt");
    sd_replica_options options = {sizeof options, .mode = (sd_replica_mode)_i, .weights = weights};
    sd_replica_report *report;
    OK(sd_replica_check(&report, &options, &err));
    const sd_fault *fault = sd_replica_fault(report, 0);
    ck_assert_msg(!fault, "replica %zu: %s", fault ? fault->replica : 0,
                  fault ? fault->detail : "");
    ck_assert_str_eq(sd_replica_at(report, 0)->device, "cuda:0");
    ck_assert_double_lt(sd_replica_summarize(report)->probe_error, 1e-5);
    sd_replica_report_free(report);
    sd_checkpoint_free(weights);
}
END_TEST

void add_tests(TCase *tests)
{
    require_gpu();
    tcase_add_loop_test(tests, a_file_survives_a_gpu, 0, SD_COUNT_OF(FILES));
    tcase_add_loop_test(tests, a_gpu_finds_what_the_host_finds, SD_FLOAT32, SD_FLOAT8_E5M3FNU + 1);
    if (getenv("SMALL_TESTS_ONLY"))
        return;
    tcase_add_loop_test(tests, the_screen_of_floats_changes_no_result, 0, 3);
    tcase_add_test(tests, tied_weights_share_their_memory);
    tcase_add_test(tests, a_large_storage_is_loaded_and_checked);
    tcase_add_test(tests, the_current_device_counts_and_stays);
    tcase_add_test(tests, a_callers_memory_is_wrapped);
    tcase_add_test(tests, a_missing_gpu_is_named);
    tcase_add_test(tests, one_difference_is_found_among_many_bytes_and_tensors);
    tcase_add_loop_test(tests, the_replicas_on_all_gpus_are_equal, SD_MODE_DP, SD_MODE_DDP + 1);
}
