/* A program can tell why a call failed, and what it could choose, without reading a message. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static sd_checkpoint *with_models(size_t count, int name_size)
{
    sd_checkpoint *checkpoint;
    sd_tensor *tensor = make_tensor(SD_FLOAT32, 1, (int64_t[]){2}, (float[]){1, 2});
    OK(sd_checkpoint_new(&checkpoint, &err));
    for (size_t i = 0; i < count; i++) {
        char path[200];
        snprintf(path, sizeof path, "nets/a, '%0*zu/fc.weight", name_size, i);
        OK(sd_checkpoint_set_tensor(checkpoint, path, tensor, &err));
    }
    sd_tensor_free(tensor);
    return checkpoint;
}

START_TEST(each_candidate_can_be_selected)
{
    sd_checkpoint *checkpoint = with_models(3, 1);
    sd_dict *dict;
    FAILS(sd_dict_from_checkpoint(&dict, checkpoint, NULL, &err), SD_ERR_AMBIGUOUS,
          "3 state dicts");
    sd_error copy = err;
    ck_assert_int_eq(sd_error_cause(&copy), SD_CAUSE_SEVERAL_STATE_DICTS);
    ck_assert_uint_eq(sd_error_candidate_count(&copy), 3);
    ck_assert_str_eq(sd_error_candidate(&copy, 2), "nets/a, '2");
    ck_assert_ptr_null(sd_error_candidate(&copy, 3));
    for (size_t i = 0; i < 3; i++) {
        OK(sd_dict_from_checkpoint(&dict, checkpoint, sd_error_candidate(&copy, i), &err));
        sd_dict_free(dict);
    }

    FAILS(sd_dict_from_checkpoint(&dict, checkpoint, "nets/b", &err), SD_ERR_NOT_FOUND, "nets/b");
    ck_assert_int_eq(sd_error_cause(&err), SD_CAUSE_NO_SUCH_PATH);
    ck_assert_str_eq(sd_error_candidate(&err, 0), "a, '0");

    FAILS(sd_checkpoint_set_string(checkpoint, "x", NULL, &err), SD_ERR_ARGUMENT, "NULL");
    ck_assert_int_eq(sd_error_cause(&err), SD_CAUSE_OTHER);
    ck_assert_uint_eq(sd_error_candidate_count(&err), 0);
    sd_checkpoint_free(checkpoint);
}

START_TEST(candidates_without_room_are_counted_but_never_cut)
{
    sd_checkpoint *checkpoint = with_models(50, 100);
    sd_dict *dict;
    FAILS(sd_dict_from_checkpoint(&dict, checkpoint, NULL, &err), SD_ERR_AMBIGUOUS, "...");
    ck_assert_uint_eq(sd_error_candidate_count(&err), 50);
    size_t kept = 0;
    for (; sd_error_candidate(&err, kept); kept++)
        ck_assert_uint_eq(strlen(sd_error_candidate(&err, kept)), 109);
    ck_assert_uint_eq(kept, 8);
    sd_checkpoint_free(checkpoint);
}

START_TEST(a_folder_offers_its_checkpoints)
{
    sd_checkpoint *checkpoint;
    sd_dict *dict;
    OK(sd_dict_open(&dict, fixture_path("prefix/plain.pt"), NULL, NULL, &err));
    OK(sd_dict_save(dict, scratch_path("pytorch_model.bin"), NULL, &err));
    OK(sd_dict_save(dict, scratch_path("model.safetensors"), NULL, &err));
    FAILS(sd_checkpoint_open(&checkpoint, scratch_path(""), NULL, &err), SD_ERR_AMBIGUOUS, "");
    ck_assert_int_eq(sd_error_cause(&err), SD_CAUSE_SEVERAL_FILES);
    ck_assert_str_eq(sd_error_candidate(&err, 0), "model.safetensors");
    ck_assert_str_eq(sd_error_candidate(&err, 1), "pytorch_model.bin");
    sd_dict_free(dict);
}

static void expect_cause(sd_status actual, sd_status status, sd_cause cause, int line)
{
    expect_status(actual, status, "", line);
    ck_assert_msg(sd_error_cause(&err) == cause, "line %d: cause %d", line, sd_error_cause(&err));
}

#define CAUSE(call, status, cause) expect_cause(call, status, cause, __LINE__)

START_TEST(opening_tells_its_causes_apart)
{
    sd_checkpoint *checkpoint;
    size_t size;
    char *bytes = read_file(fixture_path("prefix/plain.pt"), &size);
    sd_open_options small = SD_OPTIONS(sd_open_options);
    small.max_pickle_size = 10;
    CAUSE(sd_checkpoint_open(&checkpoint, scratch_path("absent"), NULL, &err), SD_ERR_IO,
          SD_CAUSE_NO_SUCH_FILE);
    CAUSE(sd_checkpoint_open_memory(&checkpoint, "<html>", 6, NULL, &err), SD_ERR_FORMAT,
          SD_CAUSE_NOT_A_CHECKPOINT);
    CAUSE(sd_checkpoint_open_memory(&checkpoint, bytes, size / 2, NULL, &err), SD_ERR_FORMAT,
          SD_CAUSE_DAMAGED);
    CAUSE(sd_checkpoint_open_memory(&checkpoint, bytes, size, &small, &err), SD_ERR_LIMIT,
          SD_CAUSE_MAX_PICKLE_SIZE);
    ck_assert_int_eq(sd_error_cause(NULL), SD_CAUSE_OTHER);
    ck_assert_int_eq(sd_error_cause(&(sd_error){0}), SD_CAUSE_OTHER);
    free(bytes);
}

START_TEST(the_guards_serve_a_program)
{
    sd_checkpoint *checkpoint = open_fixture("prefix/dataparallel.pt");
    const char *name = "model-00001-of-000003.bin";
    OK(sd_checkpoint_save(checkpoint, scratch_path(name), NULL, &err));
    CAUSE(sd_checkpoint_save(checkpoint, scratch_path(name), NULL, &err), SD_ERR_EXISTS,
          SD_CAUSE_FILE_EXISTS);
    sd_checkpoint_free(checkpoint);

    sd_edit_options edit = SD_OPTIONS(sd_edit_options);
    OK(sd_checkpoint_open(&checkpoint, scratch_path(name), NULL, &err));
    OK(sd_checkpoint_guard_input(checkpoint, scratch_path("other.pt"), NULL, &err));
    CAUSE(sd_checkpoint_guard_input(checkpoint, scratch_path("./model-00001-of-000003.bin"), NULL,
                                    &err),
          SD_ERR_ARGUMENT, SD_CAUSE_OUTPUT_IS_INPUT);

    OK(sd_changes_new(&edit.changes, &err));
    OK(sd_checkpoint_map_location(checkpoint, "cuda:7=cpu", &edit, &err));
    ck_assert(sd_changes_count(edit.changes) == 1 && !sd_changes_alter(edit.changes));
    OK(sd_checkpoint_guard_index(checkpoint, edit.changes, &err));
    OK(sd_checkpoint_strip_prefix(checkpoint, NULL, &edit, &err));
    ck_assert(sd_changes_alter(edit.changes) && !sd_changes_lose_data(edit.changes));
    CAUSE(sd_checkpoint_guard_index(checkpoint, edit.changes, &err), SD_ERR_CONFLICT,
          SD_CAUSE_LONE_SHARD);
    OK(sd_checkpoint_cast(checkpoint, SD_FLOAT16, &edit, &err));
    ck_assert(sd_changes_lose_data(edit.changes));
    sd_changes_free(edit.changes);
    sd_checkpoint_free(checkpoint);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, each_candidate_can_be_selected);
    tcase_add_test(tests, candidates_without_room_are_counted_but_never_cut);
    tcase_add_test(tests, a_folder_offers_its_checkpoints);
    tcase_add_test(tests, opening_tells_its_causes_apart);
    tcase_add_test(tests, the_guards_serve_a_program);
}
