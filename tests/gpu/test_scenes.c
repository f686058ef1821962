/* What only the test double can stage or observe. */
#include "gpu_support.h"

#include "double/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 9 << 20 };

START_TEST(a_load_goes_once_through_pinned_buffers_that_overlap)
{
    sd_checkpoint *checkpoint = random_checkpoint(SIZE, 1);
    OK(sd_checkpoint_set_tensor(checkpoint, "tied", tensor_at(checkpoint, "t"), &err));
    loaded(loaded(checkpoint, "cuda:1"), "cuda:1");
    double_counters seen = double_count();
    ck_assert(seen.uploaded == SIZE && seen.uploaded_pinned == SIZE && seen.allocated == SIZE);
    ck_assert_uint_ge(seen.uploads_in_flight, 2);
    sd_checkpoint_free(checkpoint);
    ck_assert_uint_eq(double_count().allocated, 0);
}
END_TEST

START_TEST(other_gpus_are_left_alone)
{
    setenv("CUDA_VISIBLE_DEVICES", "1,2", true);
    sd_checkpoint *checkpoint = loaded(random_checkpoint(100, 1), "cuda:1");
    ck_assert_uint_eq(double_count().contexts, 1U << 2);
    ck_assert_str_eq(sd_tensor_device(tensor_at(loaded(checkpoint, "cuda"), "t")), "cuda:0");
    sd_checkpoint_free(checkpoint);
}
END_TEST

START_TEST(a_selection_is_loaded_alone)
{
    sd_checkpoint *checkpoint = random_checkpoint(100, 1);
    sd_checkpoint *other = random_checkpoint(100, 2);
    OK(sd_checkpoint_set_tensor(checkpoint, "other", tensor_at(other, "t"), &err));
    OK(sd_checkpoint_load(moved(checkpoint, "cuda:0"), "other", NULL, NULL, &err));
    ck_assert_ptr_null(sd_tensor_device_data(tensor_at(checkpoint, "t"), NULL));
    ck_assert_ptr_nonnull(sd_tensor_device_data(tensor_at(checkpoint, "other"), NULL));
    sd_checkpoint_free(other);
    sd_checkpoint_free(checkpoint);
}
END_TEST

static bool refuse_to_go_on(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    return done < total / 2;
}

START_TEST(a_failed_load_leaves_nothing_behind)
{
    sd_checkpoint *checkpoint = moved(random_checkpoint(SIZE, 1), "cuda:0");
    sd_work_options work = {sizeof work, .progress = refuse_to_go_on};
    FAILS(sd_checkpoint_load(checkpoint, NULL, &work, NULL, &err), SD_ERR_CANCELLED, "cancelled");
    setenv("DOUBLE_MEMORY", "1000", true);
    FAILS(sd_checkpoint_load(checkpoint, NULL, NULL, NULL, &err), SD_ERR_MEMORY, "need 9.4 MB");
    unsetenv("DOUBLE_MEMORY");
    setenv("DOUBLE_ECC", "1:5", true);
    FAILS(sd_checkpoint_load(moved(checkpoint, "cuda:1"), NULL, NULL, NULL, &err), SD_ERR_DEVICE,
          "cuda:1: cudaStreamQuery failed: uncorrectable ECC");
    ck_assert_ptr_nonnull(sd_tensor_data(tensor_at(checkpoint, "t"), 1));
    ck_assert_uint_eq(double_count().allocated, 0);
    sd_checkpoint_free(checkpoint);
}
END_TEST

START_TEST(a_comparison_stays_on_the_gpus)
{
    sd_checkpoint *a = loaded(random_checkpoint(SIZE, 1), "cuda:0");
    sd_checkpoint *b = loaded(random_checkpoint(SIZE, 2), _i == 0 ? "cuda:0" : "cuda:2");
    ck_assert_uint_eq(count_differences(a, b), 1);
    ck_assert_uint_lt(double_count().downloaded, 4096);
    ck_assert_uint_eq(double_count().peer_copied, _i == 0 ? 0 : SIZE);
    sd_checkpoint_free(a);
    sd_checkpoint_free(b);
}
END_TEST

/* Zeros that arrive in place of b must not make it equal to zeros, nor unequal to its twin. */
START_TEST(a_comparison_is_right_on_a_broken_or_full_machine)
{
    static const char *const scenes[][2] = {
        {"DOUBLE_ZERO", "*>*"}, {"DOUBLE_DROP", "*>*"}, {"DOUBLE_MEMORY", "1"}};
    sd_checkpoint *zeros = random_checkpoint(1001, 1);
    memset((void *)sd_tensor_data(tensor_at(zeros, "t"), 1), 0, 1001);
    sd_checkpoint *twin = loaded(random_checkpoint(1001, 2), "cuda:0");
    sd_checkpoint *b = loaded(random_checkpoint(1001, 2), "cuda:1");
    loaded(zeros, "cuda:0");
    setenv(scenes[_i][0], scenes[_i][1], true);
    ck_assert_uint_eq(count_differences(zeros, b), 1);
    ck_assert_uint_eq(count_differences(twin, b), 0);
    sd_checkpoint_free(b);
    sd_checkpoint_free(twin);
    sd_checkpoint_free(zeros);
}
END_TEST

START_TEST(all_replicas_run_at_once)
{
    sd_replica_options options = {sizeof options, .devices = "cuda:1,cuda:1,cuda:2", .steps = 1};
    sd_replica_report *report;
    OK(sd_replica_check(&report, &options, &err));
    ck_assert_uint_eq(sd_replica_summarize(report)->faults, 0);
    ck_assert_uint_eq(double_count().kernels_in_flight, 3);
    ck_assert_uint_eq(double_count().contexts, 1U << 1 | 1U << 2);
    ck_assert_uint_eq(double_count().pageable_copies, 0);
    sd_replica_report_free(report);
}
END_TEST

static sd_checkpoint *many_tensors(size_t count, size_t size, const char *device)
{
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_new(&checkpoint, &err));
    for (size_t i = 0; i < count; i++) {
        char key[32];
        sd_checkpoint *one = random_checkpoint(size, i);
        snprintf(key, sizeof key, "t%zu", i);
        OK(sd_checkpoint_set_tensor(checkpoint, key, tensor_at(one, "t"), &err));
        sd_checkpoint_free(one);
    }
    return loaded(checkpoint, device);
}

START_TEST(a_save_reuses_a_few_streams_and_pinned_buffers)
{
    sd_checkpoint *checkpoint = many_tensors(4, 16 << 20, "cuda:1");
    sd_work_options work = {sizeof work, .threads = 2};
    double_counters before = double_count();
    OK(sd_checkpoint_save(checkpoint, scratch_path("a.pt"),
                          &(sd_save_options){sizeof(sd_save_options), .work = &work}, &err));
    double_counters after = double_count();
    ck_assert(after.pageable_copies == 0 && after.downloaded == 64 << 20);
    ck_assert_uint_le(after.streams, 4);
    ck_assert_uint_eq(after.waits - before.waits, 32);
    sd_checkpoint_free(checkpoint);
}
END_TEST

START_TEST(many_tensors_are_compared_across_gpus_in_one_go)
{
    sd_checkpoint *a = many_tensors(100, 1000, "cuda:0");
    sd_checkpoint *b = many_tensors(100, 1000, "cuda:1");
    double_counters before = double_count();
    ck_assert_uint_eq(count_differences(a, b), 0);
    double_counters after = double_count();
    ck_assert_uint_eq(after.allocations - before.allocations, 3);
    ck_assert_uint_eq(after.waits - before.waits, 2);
    ck_assert_uint_eq(after.streams, before.streams);
    /* One block for each kernel: four sums in a comparison, and one in each of two checksums. */
    ck_assert_uint_eq(after.atomics - before.atomics, 600);
    sd_checkpoint_free(a);
    sd_checkpoint_free(b);
}
END_TEST

START_TEST(wrapping_makes_no_context_on_gpu_0)
{
    void *memory;
    sd_storage *storage;
    CUDA(cudaSetDevice(2));
    CUDA(cudaMalloc(&memory, 64));
    cuCtxSetCurrent(NULL);
    OK(sd_storage_wrap_device(&storage, memory, 64, NULL, &err));
    ck_assert_str_eq(sd_storage_device(storage), "cuda:2");
    ck_assert_uint_eq(double_count().contexts, 1U << 2);
    sd_storage_free(storage);
    CUDA(cudaSetDevice(2));
    CUDA(cudaFree(memory));
}
END_TEST

/* The double aborts on any call that would wait for the GPU that hangs. */
START_TEST(a_hang_ends_loading_saving_and_comparing)
{
    setenv("STATEDICT_GPU_TIMEOUT", "0.2", true);
    sd_checkpoint *a = loaded(random_checkpoint(100, 1), "cuda:0");
    sd_checkpoint *b = loaded(random_checkpoint(100, 1), "cuda:1");
    sd_diff *diff;
    setenv("DOUBLE_HANG", "1:2", true);
    sd_status status = _i == 0   ? sd_checkpoint_load(moved(a, "cuda:1"), NULL, NULL, NULL, &err)
                       : _i == 1 ? sd_checkpoint_save(b, scratch_path("b.pt"), NULL, &err)
                                 : sd_diff_new(&diff, a, b, NULL, &err);
    FAILS(status, SD_ERR_DEVICE, "cuda:1: hangs");
    ck_assert_int_eq(sd_error_cause(&err), SD_CAUSE_HANG);
    sd_checkpoint *elsewhere = loaded(random_checkpoint(100, 1), "cuda:2");
    ck_assert_uint_eq(count_differences(a, elsewhere), 0);
    sd_checkpoint_free(elsewhere);
    sd_checkpoint_free(a);
    sd_checkpoint_free(b);
}
END_TEST

void add_tests(TCase *tests)
{
    require_gpu();
    tcase_add_test(tests, a_load_goes_once_through_pinned_buffers_that_overlap);
    tcase_add_test(tests, other_gpus_are_left_alone);
    tcase_add_test(tests, a_selection_is_loaded_alone);
    tcase_add_test(tests, a_failed_load_leaves_nothing_behind);
    tcase_add_loop_test(tests, a_comparison_stays_on_the_gpus, 0, 2);
    tcase_add_loop_test(tests, a_comparison_is_right_on_a_broken_or_full_machine, 0, 3);
    tcase_add_test(tests, all_replicas_run_at_once);
    tcase_add_test(tests, a_save_reuses_a_few_streams_and_pinned_buffers);
    tcase_add_test(tests, many_tensors_are_compared_across_gpus_in_one_go);
    tcase_add_test(tests, wrapping_makes_no_context_on_gpu_0);
    tcase_add_loop_test(tests, a_hang_ends_loading_saving_and_comparing, 0, 3);
}
