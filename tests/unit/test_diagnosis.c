#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The file is in memory, since the tests write tens of thousands. */
static const char *write_scratch(const void *data, size_t size)
{
    static int fd = -1;
    static char path[40];
    if (fd < 0)
        fd = memfd_create("damaged", 0);
    ck_assert(ftruncate(fd, (off_t)size) == 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

static size_t count_lost(const sd_diagnosis *diagnosis)
{
    size_t count = 0;
    for (size_t i = 0; i < sd_diagnosis_count(diagnosis); i++) {
        const sd_damage *damage = sd_diagnosis_at(diagnosis, i);
        count += damage->kind == SD_DAMAGE_LOST && damage->path;
    }
    return count;
}

/* A repair must differ from the original by just the keys that it calls lost. Returns how many
 * those are, or SIZE_MAX if nothing could be saved. */
static size_t repair_and_compare(const sd_checkpoint *original, const void *data, size_t size)
{
    sd_diagnosis *diagnosis;
    sd_checkpoint *repaired = NULL;
    sd_diff *diff;
    size_t lost = SIZE_MAX;
    if (sd_diagnosis_new(&diagnosis, write_scratch(data, size), NULL, &err) == SD_OK &&
        sd_diagnosis_repair(&repaired, diagnosis, NULL, &err) == SD_OK) {
        lost = count_lost(diagnosis);
        OK(sd_diff_new(&diff, original, repaired, NULL, &err));
        ck_assert_uint_eq(sd_diff_count(diff), lost);
        for (size_t i = 0; i < lost; i++)
            ck_assert_int_eq(sd_diff_at(diff, i)->kind, SD_ONLY_IN_A);
        sd_diff_free(diff);
    }
    sd_diagnosis_free(diagnosis);
    sd_checkpoint_free(repaired);
    return lost;
}

static const char *const FILES[] = {"prefix/plain.pt", "zip_v1_10/dataparallel_cuda0.pth",
                                    "container/no_crc.pt", "legacy/v1_1_dataparallel_cuda0.pth",
                                    "safetensors/dataparallel.safetensors"};

START_TEST(a_longer_piece_never_loses_more)
{
    size_t size;
    char *data = read_file(fixture_path(FILES[_i]), &size);
    sd_checkpoint *original = open_fixture(FILES[_i]);
    size_t before = SIZE_MAX;
    for (size_t cut = 0; cut <= size; cut++) {
        size_t lost = repair_and_compare(original, data, cut);
        ck_assert_msg(lost <= before, "cut at %zu", cut);
        before = lost;
    }
    ck_assert_uint_eq(before, 0);
    sd_checkpoint_free(original);
    free(data);
}
END_TEST

/* The pickle is the first record, and ends where its descriptor starts. */
START_TEST(a_flipped_bit_after_the_pickle_costs_one_tensor_at_most)
{
    size_t size;
    char *data = read_file(fixture_path(FILES[_i]), &size);
    sd_checkpoint *original = open_fixture(FILES[_i]);
    const char *pickle_end = memmem(data, size, "PK\7\10", 4);
    for (size_t at = 0; at < size; at++) {
        char kept = data[at];
        data[at] = (char)(kept ^ (1 << (at % 8)));
        size_t lost = repair_and_compare(original, data, size);
        ck_assert_msg(data + at < pickle_end || lost <= 1, "byte %zu", at);
        data[at] = kept;
    }
    sd_checkpoint_free(original);
    free(data);
}
END_TEST

START_TEST(zeros_from_any_byte_on_are_never_kept)
{
    size_t size;
    char *data = read_file(fixture_path(FILES[_i]), &size);
    sd_checkpoint *original = open_fixture(FILES[_i]);
    size_t saved = 0;
    for (size_t at = size; at-- > 0;) {
        data[at] = 0;
        saved += repair_and_compare(original, data, size) != SIZE_MAX;
    }
    ck_assert_uint_gt(saved, size / 2);
    sd_checkpoint_free(original);
    free(data);
}
END_TEST

START_TEST(a_diagnosis_lists_requirements_and_is_repaired_once)
{
    sd_diagnosis *diagnosis;
    sd_checkpoint *first;
    sd_checkpoint *second;
    OK(sd_diagnosis_new(&diagnosis, fixture_path("prefix/ddp_cuda1.pt"), NULL, &err));
    const sd_diagnosis_summary *summary = sd_diagnosis_summarize(diagnosis);
    ck_assert(summary->sound && summary->salvageable && summary->loading_judged && !summary->loads);
    ck_assert_ptr_null(sd_diagnosis_at(diagnosis, 0));
    ck_assert_ptr_null(sd_diagnosis_not_checked(diagnosis, 0));
    const sd_requirement *needed;
    for (size_t i = 0; (needed = sd_diagnosis_requirement(diagnosis, i)); i++)
        ck_assert_int_eq(needed->met, strcmp(needed->name, "cuda:1") != 0);
    OK(sd_diagnosis_repair(&first, diagnosis, NULL, &err));
    FAILS(sd_diagnosis_repair(&second, diagnosis, NULL, &err), SD_ERR_ARGUMENT, "already");
    sd_checkpoint_free(first);
    sd_diagnosis_free(diagnosis);
}
END_TEST

START_TEST(what_is_no_checkpoint_is_a_failure)
{
    sd_diagnosis *diagnosis;
    FAILS(sd_diagnosis_new(&diagnosis, NULL, NULL, &err), SD_ERR_ARGUMENT, "NULL");
    FAILS(sd_diagnosis_new(&diagnosis, scratch_path("absent"), NULL, &err), SD_ERR_IO, "open");
    ck_assert_int_eq(sd_diagnosis_new(&diagnosis, write_scratch("<html>", 6), NULL, NULL),
                     SD_ERR_FORMAT);
    ck_assert_ptr_null(diagnosis);
}
END_TEST

/* The record with the code's source ranges, which nothing reads. */
START_TEST(a_check_without_a_selection_covers_every_record)
{
    size_t size;
    char *data = read_file(fixture_path("not_checkpoints/torchscript.pt"), &size);
    char *name = memmem(data, size, ".debug_pkl", strlen(".debug_pkl"));
    char *descriptor = memmem(name, size - (size_t)(name - data), "PK\7\10", 4);
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_open_memory(&checkpoint, data, size, NULL, &err));
    OK(sd_checkpoint_check(checkpoint, NULL, NULL, NULL, &err));
    descriptor[-40] ^= 1;
    FAILS(sd_checkpoint_check(checkpoint, NULL, NULL, NULL, &err), SD_ERR_CHECKSUM, ".debug_pkl");
    ck_assert_int_eq(sd_error_cause(&err), SD_CAUSE_DAMAGED);
    sd_checkpoint_free(checkpoint);
    free(data);
}
END_TEST

void add_tests(TCase *tests)
{
    enum { WITH_CHECKSUMS = 2, ZIPS = 3, ALL = 5 };
    tcase_add_loop_test(tests, a_longer_piece_never_loses_more, 0, ALL);
    tcase_add_loop_test(tests, a_flipped_bit_after_the_pickle_costs_one_tensor_at_most, 0,
                        WITH_CHECKSUMS);
    tcase_add_loop_test(tests, zeros_from_any_byte_on_are_never_kept, 0, ZIPS);
    tcase_add_test(tests, a_diagnosis_lists_requirements_and_is_repaired_once);
    tcase_add_test(tests, a_check_without_a_selection_covers_every_record);
    tcase_add_test(tests, what_is_no_checkpoint_is_a_failure);
}
