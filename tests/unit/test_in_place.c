#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char *const inputs[] = {"prefix/dataparallel.pt",
                                     "legacy/v2_14_dataparallel_cuda0.pth"};

static sd_checkpoint *open_own_file(void)
{
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_open(&checkpoint, scratch_path("m.pt"), NULL, &err));
    return checkpoint;
}

static sd_checkpoint *open_copy(const char *fixture)
{
    size_t size;
    void *content = read_file(fixture_path(fixture), &size);
    FILE *file = fopen(scratch_path("m.pt"), "wb");
    ck_assert(file && fwrite(content, 1, size, file) == size && fclose(file) == 0);
    free(content);
    return open_own_file();
}

static struct stat own_file(void)
{
    struct stat info;
    ck_assert_int_eq(stat(scratch_path("m.pt"), &info), 0);
    return info;
}

static bool file_has(const char *key)
{
    sd_checkpoint *checkpoint = open_own_file();
    const sd_value *value;
    OK(sd_checkpoint_check(checkpoint, NULL, NULL, NULL, &err));
    bool found = sd_checkpoint_select(checkpoint, key, &value, NULL) == SD_OK;
    sd_checkpoint_free(checkpoint);
    return found;
}

START_TEST(a_checkpoint_stays_usable_after_saving_in_place)
{
    sd_checkpoint *checkpoint = open_copy(inputs[_i]);
    ino_t inode = own_file().st_ino;
    OK(sd_checkpoint_set_int(checkpoint, "first", 1, &err));
    OK(sd_checkpoint_save_in_place(checkpoint, NULL, &err));
    OK(sd_checkpoint_set_int(checkpoint, "second", 2, &err));
    OK(sd_checkpoint_save_in_place(checkpoint, NULL, &err));
    OK(sd_checkpoint_check(checkpoint, NULL, NULL, NULL, &err));
    OK(sd_checkpoint_save(checkpoint, scratch_path("copy.pt"), NULL, &err));
    ck_assert(file_has("first") && file_has("second"));
    ck_assert((own_file().st_ino == inode) == (sd_checkpoint_format(checkpoint) == SD_FORMAT_ZIP));
    sd_checkpoint_free(checkpoint);
}
END_TEST

START_TEST(an_edit_made_meanwhile_is_not_lost)
{
    sd_checkpoint *slow = open_copy(inputs[_i]);
    sd_checkpoint *quick = open_own_file();
    OK(sd_checkpoint_set_int(slow, "slow", 1, &err));
    OK(sd_checkpoint_set_int(quick, "quick", 1, &err));
    OK(sd_checkpoint_save_in_place(quick, NULL, &err));
    FAILS(sd_checkpoint_save_in_place(slow, NULL, &err), SD_ERR_IO, "changed");
    ck_assert(file_has("quick") && !file_has("slow"));
    sd_checkpoint_free(quick);
    sd_checkpoint_free(slow);
}
END_TEST

START_TEST(a_new_tensor_replaces_the_file)
{
    sd_checkpoint *checkpoint = open_copy(inputs[0]);
    ino_t inode = own_file().st_ino;
    sd_tensor *tensor = make_tensor(SD_FLOAT32, 1, (int64_t[]){2}, (float[]){1, 2});
    OK(sd_checkpoint_set_tensor(checkpoint, "new", tensor, &err));
    OK(sd_checkpoint_save_in_place(checkpoint, NULL, &err));
    ck_assert(own_file().st_ino != inode && file_has("new"));
    sd_tensor_free(tensor);
    sd_checkpoint_free(checkpoint);
}
END_TEST

static bool cancel(void *context, uint64_t done, uint64_t total)
{
    (void)context, (void)done, (void)total;
    return false;
}

START_TEST(a_cancelled_save_can_be_repeated)
{
    sd_checkpoint *checkpoint = open_copy(inputs[_i]);
    off_t size = own_file().st_size;
    sd_work_options work = SD_OPTIONS(sd_work_options);
    sd_save_options options = SD_OPTIONS(sd_save_options);
    work.progress = cancel;
    options.work = &work;
    OK(sd_checkpoint_set_int(checkpoint, "epoch", 1, &err));
    FAILS(sd_checkpoint_save_in_place(checkpoint, &options, &err), SD_ERR_CANCELLED, "");
    ck_assert(own_file().st_size == size && !file_has("epoch"));
    OK(sd_checkpoint_save_in_place(checkpoint, NULL, &err));
    ck_assert(file_has("epoch"));
    sd_checkpoint_free(checkpoint);
}
END_TEST

START_TEST(it_needs_a_file_and_keeps_its_format)
{
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_new(&checkpoint, &err));
    FAILS(sd_checkpoint_save_in_place(checkpoint, NULL, &err), SD_ERR_ARGUMENT, "from a file");
    sd_checkpoint_free(checkpoint);
    checkpoint = open_copy(inputs[0]);
    sd_save_options options = SD_OPTIONS(sd_save_options);
    options.format = SD_FORMAT_LEGACY;
    FAILS(sd_checkpoint_save_in_place(checkpoint, &options, &err), SD_ERR_ARGUMENT, "format");
    sd_checkpoint_free(checkpoint);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_checkpoint_stays_usable_after_saving_in_place, 0, 2);
    tcase_add_loop_test(tests, an_edit_made_meanwhile_is_not_lost, 0, 2);
    tcase_add_test(tests, a_new_tensor_replaces_the_file);
    tcase_add_loop_test(tests, a_cancelled_save_can_be_repeated, 0, 2);
    tcase_add_test(tests, it_needs_a_file_and_keeps_its_format);
}
