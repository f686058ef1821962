/* Options that were not made by SD_OPTIONS() are refused, not taken for the defaults. */
#include "support.h"

#include <unistd.h>

#define REFUSED(call) FAILS(call, SD_ERR_ARGUMENT, "SD_OPTIONS()")

static const char FIXTURE[] = "prefix/dataparallel.pt";

START_TEST(a_dry_run_without_a_size_writes_nothing)
{
    sd_checkpoint *checkpoint = open_fixture(FIXTURE);
    sd_save_options options = {.dry_run = true};
    REFUSED(sd_checkpoint_save(checkpoint, scratch_path("x.pt"), &options, &err));
    ck_assert_int_ne(access(scratch_path("x.pt"), F_OK), 0);
    OK(sd_checkpoint_save(checkpoint, scratch_path("x.pt"), NULL, &err));
    sd_checkpoint_free(checkpoint);
    OK(sd_checkpoint_open(&checkpoint, scratch_path("x.pt"), NULL, &err));
    REFUSED(sd_checkpoint_save_in_place(checkpoint, &options, &err));
    sd_checkpoint_free(checkpoint);
}
END_TEST

START_TEST(edits_and_comparisons_need_a_size)
{
    sd_checkpoint *checkpoint = open_fixture(FIXTURE);
    sd_edit_options edit = {.selection = "model"};
    REFUSED(sd_checkpoint_strip_prefix(checkpoint, NULL, &edit, &err));
    REFUSED(sd_checkpoint_strip_wrappers(checkpoint, &edit, &err));
    REFUSED(sd_checkpoint_add_prefix(checkpoint, NULL, &edit, &err));
    REFUSED(sd_checkpoint_map_location(checkpoint, "cpu", &edit, &err));
    REFUSED(sd_checkpoint_keep_weights(checkpoint, &edit, &err));
    REFUSED(sd_checkpoint_cast(checkpoint, SD_FLOAT16, &edit, &err));
    sd_diff_options how = {.replicas = true};
    sd_diff *diff;
    sd_fingerprint *fingerprint;
    REFUSED(sd_diff_new(&diff, checkpoint, checkpoint, &how, &err));
    REFUSED(sd_fingerprint_new(&fingerprint, checkpoint, &how, &err));
    ck_assert(!diff && !fingerprint);
    sd_checkpoint_free(checkpoint);
}
END_TEST

START_TEST(constructors_need_a_size)
{
    sd_open_options limits = {.max_depth = 1};
    sd_checkpoint *checkpoint;
    REFUSED(sd_checkpoint_open(&checkpoint, fixture_path(FIXTURE), &limits, &err));
    sd_diagnosis *diagnosis;
    sd_diagnosis_options thorough = {.finite = true};
    REFUSED(sd_diagnosis_new(&diagnosis, fixture_path(FIXTURE), &thorough, &err));
    sd_replica_report *report;
    REFUSED(sd_replica_check(&report, &(sd_replica_options){.devices = "cpu,cpu"}, &err));
    sd_storage *storage;
    REFUSED(sd_storage_copy(&storage, "ab", 2, &(sd_storage_options){.device = "mps"}, &err));
    OK(sd_storage_copy(&storage, "ab", 2, NULL, &err));
    sd_tensor *tensor;
    REFUSED(sd_tensor_new(&tensor, storage, SD_UINT8, 0, NULL, &(sd_tensor_options){.offset = 1},
                          &err));
    ck_assert(!checkpoint && !diagnosis && !report && !tensor);
    sd_storage_free(storage);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_dry_run_without_a_size_writes_nothing);
    tcase_add_test(tests, edits_and_comparisons_need_a_size);
    tcase_add_test(tests, constructors_need_a_size);
}
