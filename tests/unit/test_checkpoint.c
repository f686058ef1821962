#include "support.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const sd_tensor *tensor_at(const sd_checkpoint *checkpoint, const char *path)
{
    const sd_value *value;
    OK(sd_checkpoint_select(checkpoint, path, &value, &err));
    ck_assert_ptr_nonnull(sd_value_tensor(value));
    return sd_value_tensor(value);
}

static const char *described(const sd_value *value)
{
    static char text[300];
    return sd_value_describe(value, text, sizeof text);
}

static sd_checkpoint *build(void)
{
    sd_checkpoint *checkpoint;
    sd_tensor *weight = make_tensor(SD_FLOAT32, 2, (int64_t[]){1, 2}, (float[]){1.5F, -2});
    OK(sd_checkpoint_new(&checkpoint, &err));
    OK(sd_checkpoint_set_int(checkpoint, "epoch", 7, &err));
    OK(sd_checkpoint_set_tensor(checkpoint, "model/fc.weight", weight, &err));
    OK(sd_checkpoint_set_tensor(checkpoint, "model/tied.weight", weight, &err));
    OK(sd_checkpoint_set_empty(checkpoint, "log", SD_KIND_LIST, &err));
    OK(sd_checkpoint_set_float(checkpoint, "log/-/loss", 0.25, &err));
    OK(sd_checkpoint_set_string(checkpoint, "log/-", "done", &err));
    OK(sd_checkpoint_set_bool(checkpoint, "log/2", true, &err));
    sd_tensor_free(weight);
    return checkpoint;
}

START_TEST(a_built_checkpoint_comes_back)
{
    sd_checkpoint *checkpoint = build();
    sd_save_options options = SD_OPTIONS(sd_save_options);
    options.format = _i ? SD_FORMAT_LEGACY : SD_FORMAT_ZIP;
    OK(sd_checkpoint_save(checkpoint, scratch_path("x.pt"), &options, &err));
    sd_checkpoint_free(checkpoint);

    OK(sd_checkpoint_open(&checkpoint, scratch_path("x.pt"), NULL, &err));
    ck_assert_int_eq(sd_checkpoint_format(checkpoint), options.format);
    ck_assert_str_eq(
        described(sd_checkpoint_root(checkpoint)),
        "{'epoch': 7, 'model': {'fc.weight': float32 [1, 2], 'tied.weight': float32 [1, 2]}, "
        "'log': [{'loss': 0.25}, 'done', True]}");
    const sd_tensor *weight = tensor_at(checkpoint, "model/fc.weight");
    ck_assert_ptr_eq(sd_tensor_storage(weight),
                     sd_tensor_storage(tensor_at(checkpoint, "model/tied.weight")));
    ck_assert_mem_eq(sd_tensor_data(weight, 1), "\0\0\xc0\x3f\0\0\0\xc0", 8); /* 1.5, -2 */
    sd_checkpoint_free(checkpoint);
}

START_TEST(setters_refuse_what_has_no_place)
{
    sd_checkpoint *checkpoint = build();
    FAILS(sd_checkpoint_set_int(checkpoint, "epoch/x", 1, &err), SD_ERR_ARGUMENT, "dict or list");
    FAILS(sd_checkpoint_set_int(checkpoint, "log/9", 1, &err), SD_ERR_ARGUMENT, "3 items");
    FAILS(sd_checkpoint_set_string(checkpoint, "s", "\xc3", &err), SD_ERR_ARGUMENT, "UTF-8");
    ck_assert_int_eq(sd_checkpoint_set_tensor(checkpoint, "t", NULL, NULL), SD_ERR_ARGUMENT);
    sd_checkpoint_free(checkpoint);
}

START_TEST(python_values_read_as_plain_ones)
{
    static const char *const names[] = {"container/protocol2.pt", "container/protocol4.pt",
                                        "container/protocol5.pt"};
    sd_checkpoint *checkpoint = open_fixture(names[_i]);
    const sd_value *root = sd_checkpoint_root(checkpoint);
    int64_t integer = 0;
    double real = 0;
    size_t size = 0;
    char class[40];
    ck_assert(sd_value_int(sd_value_find(root, "np_int"), &integer) && integer == -3);
    ck_assert(sd_value_float(sd_value_find(sd_value_find(root, "args"), "lr"), &real) &&
              real == 0.1);
    ck_assert(!sd_value_int(sd_value_find(sd_value_find(root, "absent"), "x"), &integer));
    ck_assert(!sd_value_int(sd_value_at(sd_value_find(root, "ints"), 7), &integer));
    ck_assert_mem_eq(sd_value_string(sd_value_at(sd_value_find(root, "bytes"), 0), &size),
                     "\0\xff\x80"
                     "abc",
                     6);
    ck_assert_uint_eq(size, 6);
    ck_assert_str_eq(sd_value_class(sd_value_find(root, "args"), class, sizeof class),
                     "argparse.Namespace");
    ck_assert_int_eq(sd_value_kind(sd_value_find(root, "frozenset")), SD_KIND_SET);
    ck_assert_ptr_eq(sd_value_at(sd_value_find(root, "loop"), 1), sd_value_find(root, "loop"));
    sd_checkpoint_free(checkpoint);
}

START_TEST(a_copied_value_outlives_its_origin)
{
    static const char *const names[] = {
        "container/protocol2.pt", "container/protocol5.pt", "whole_model/model.pt",
        "tensors/subclass_and_attributes.pt", "constructed/python2_legacy.pth"};
    sd_checkpoint *origin = open_fixture(names[_i]);
    sd_checkpoint *copy = build();
    sd_diff *diff;
    sd_diff_options options = SD_OPTIONS(sd_diff_options);
    options.selection_b = "copied";
    OK(sd_checkpoint_set_value(copy, "copied", sd_checkpoint_root(origin), &err));
    sd_checkpoint_free(origin);
    OK(sd_checkpoint_save(copy, scratch_path("x.pt"), NULL, &err));
    sd_checkpoint_free(copy);

    origin = open_fixture(names[_i]);
    OK(sd_checkpoint_open(&copy, scratch_path("x.pt"), NULL, &err));
    OK(sd_diff_new(&diff, origin, copy, &options, &err));
    ck_assert_uint_eq(sd_diff_count(diff), 0);
    sd_diff_free(diff);
    sd_checkpoint_free(copy);
    sd_checkpoint_free(origin);
}

START_TEST(data_points_into_the_callers_buffer)
{
    size_t size;
    char *file = read_file(fixture_path("prefix/plain.pt"), &size);
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_open_memory(&checkpoint, file, size, NULL, &err));
    const char *data =
        sd_tensor_data(tensor_at(checkpoint, "bn.num_batches_tracked"), _Alignof(int64_t));
    ck_assert(data > file && data < file + size);
    ck_assert_int_eq(*(const int64_t *)data, 7);
    sd_checkpoint_free(checkpoint);
    free(file);
}

START_TEST(every_cut_is_an_error)
{
    static const char *const names[] = {"prefix/plain.pt", "legacy/v2_14_dataparallel_cuda0.pth"};
    size_t size;
    char *file = read_file(fixture_path(names[_i]), &size);
    for (size_t cut = 0; cut < size; cut++) {
        char *part = memcpy(malloc(cut + 1), file, cut);
        sd_checkpoint *checkpoint;
        FAILS(sd_checkpoint_open_memory(&checkpoint, part, cut, NULL, &err), SD_ERR_FORMAT,
              "memory: ");
        ck_assert_ptr_null(checkpoint);
        free(part);
    }
    free(file);
}

/* Opening succeeds and reading fails, so opening cannot have read the data. */
START_TEST(data_is_read_only_when_asked_for)
{
    sd_checkpoint *checkpoint = build();
    float values[2];
    OK(sd_checkpoint_save(checkpoint, scratch_path("x.pt"), NULL, &err));
    sd_checkpoint_free(checkpoint);
    OK(sd_checkpoint_open(&checkpoint, scratch_path("x.pt"), NULL, &err));
    ck_assert_int_eq(truncate(scratch_path("x.pt"), 10), 0);
    FAILS(sd_tensor_copy(tensor_at(checkpoint, "model/fc.weight"), values, sizeof values, &err),
          SD_ERR_IO, "changed while");
    sd_checkpoint_free(checkpoint);
}

static bool stop(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    return done > total;
}

START_TEST(a_cancelled_save_leaves_no_file)
{
    sd_checkpoint *checkpoint = build();
    sd_work_options work = SD_OPTIONS(sd_work_options);
    sd_save_options options = SD_OPTIONS(sd_save_options);
    work.progress = stop;
    options.work = &work;
    FAILS(sd_checkpoint_save(checkpoint, scratch_path("x.pt"), &options, &err), SD_ERR_CANCELLED,
          "cancelled");
    ck_assert_int_ne(access(scratch_path("x.pt"), F_OK), 0);
    sd_checkpoint_free(checkpoint);
}

typedef struct hashing {
    const sd_checkpoint *checkpoint;
    uint8_t digests[10][SD_SHA256_SIZE];
    bool failed;
} hashing;

static void *hash_repeatedly(void *argument)
{
    hashing *job = argument;
    for (size_t i = 0; i < 300; i++) {
        const sd_value *value = sd_value_at(sd_checkpoint_root(job->checkpoint), i % 10);
        job->failed |=
            sd_tensor_sha256(sd_value_tensor(value), job->digests[i % 10], NULL) != SD_OK;
    }
    return NULL;
}

START_TEST(threads_share_an_open_checkpoint)
{
    enum { THREADS = 4 };
    sd_checkpoint *plain = open_fixture("prefix/plain.pt");
    sd_checkpoint *shared =
        open_fixture(_i ? "constructed/rezipped_deflate.pt" : "prefix/dataparallel.pt");
    hashing wanted = {.checkpoint = plain};
    hashing jobs[THREADS] = {0};
    pthread_t threads[THREADS];
    hash_repeatedly(&wanted);
    for (size_t i = 0; i < THREADS; i++) {
        jobs[i].checkpoint = shared;
        ck_assert_int_eq(pthread_create(&threads[i], NULL, hash_repeatedly, &jobs[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        ck_assert(!jobs[i].failed);
        ck_assert_mem_eq(jobs[i].digests, wanted.digests, sizeof wanted.digests);
    }
    sd_checkpoint_free(shared);
    sd_checkpoint_free(plain);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_built_checkpoint_comes_back, 0, 2);
    tcase_add_test(tests, setters_refuse_what_has_no_place);
    tcase_add_loop_test(tests, python_values_read_as_plain_ones, 0, 3);
    tcase_add_loop_test(tests, a_copied_value_outlives_its_origin, 0, 5);
    tcase_add_test(tests, data_points_into_the_callers_buffer);
    tcase_add_loop_test(tests, every_cut_is_an_error, 0, 2);
    tcase_add_test(tests, data_is_read_only_when_asked_for);
    tcase_add_test(tests, a_cancelled_save_leaves_no_file);
    tcase_add_loop_test(tests, threads_share_an_open_checkpoint, 0, 2);
}
