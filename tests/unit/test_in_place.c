#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

START_TEST(saving_under_its_own_name_spares_a_newer_file)
{
    sd_save_options options = SD_OPTIONS(sd_save_options);
    options.replace = true;
    sd_checkpoint *slow = open_copy(inputs[_i]);
    sd_checkpoint *quick = open_own_file();
    sd_dict *dict;
    OK(sd_dict_open(&dict, scratch_path("m.pt"), NULL, NULL, &err));
    OK(sd_checkpoint_set_int(quick, "quick", 1, &err));
    OK(sd_checkpoint_save(quick, scratch_path("m.pt"), &options, &err));
    OK(sd_checkpoint_save(quick, scratch_path("m.pt"), &options, &err));
    FAILS(sd_checkpoint_save(slow, scratch_path("./m.pt"), &options, &err), SD_ERR_IO, "changed");
    ck_assert_int_eq(sd_error_cause(&err), SD_CAUSE_CHANGED);
    FAILS(sd_dict_save(dict, scratch_path("m.pt"), &options, &err), SD_ERR_IO, "changed");
    ck_assert(file_has("quick"));
    sd_dict_free(dict);
    sd_checkpoint_free(quick);
    sd_checkpoint_free(slow);
}
END_TEST

START_TEST(a_set_of_shards_can_be_saved_in_place_repeatedly)
{
    sd_save_options options = SD_OPTIONS(sd_save_options);
    options.max_shard_size = 100;
    sd_checkpoint *checkpoint = open_fixture(inputs[0]);
    OK(sd_checkpoint_save(checkpoint, scratch_path(""), &options, &err));
    sd_checkpoint_free(checkpoint);
    OK(sd_checkpoint_open(&checkpoint, scratch_path(""), NULL, &err));
    const uint64_t sizes[] = {0, 0, 1 << 20, 100, 0};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        options.max_shard_size = sizes[i];
        OK(sd_checkpoint_save_in_place(checkpoint, &options, &err));
        bool is_one = access(scratch_path("pytorch_model-00001-of-00001.bin"), F_OK) == 0;
        ck_assert(is_one == (sizes[i] == 1 << 20));
    }
    sd_checkpoint_free(checkpoint);
}
END_TEST

static bool count_standard_streams(void *context, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    for (int fd = 0; fd < 3; fd++)
        *(int *)context += fstat(fd, &(struct stat){0}) == 0;
    return true;
}

START_TEST(no_file_takes_the_place_of_a_closed_standard_stream)
{
    sd_checkpoint_free(open_copy(inputs[_i]));
    int open_streams = 0;
    sd_work_options work = {sizeof work, 1, count_standard_streams, &open_streams};
    sd_save_options options = {sizeof options, .work = &work};
    const int saved[] = {dup(0), dup(1), dup(2)};
    for (int fd = 0; fd < 3; fd++)
        close(fd);
    sd_checkpoint *checkpoint;
    sd_status status = sd_checkpoint_open(&checkpoint, scratch_path("m.pt"), NULL, &err);
    if (status == SD_OK)
        status = sd_checkpoint_save_in_place(checkpoint, &options, &err);
    count_standard_streams(&open_streams, 0, 0);
    sd_checkpoint_free(checkpoint);
    for (int fd = 0; fd < 3; fd++) {
        if (saved[fd] >= 0 && dup2(saved[fd], fd) == fd)
            close(saved[fd]);
    }
    OK(status);
    ck_assert_int_eq(open_streams, 0);
}
END_TEST

static void add_line(void *context, const char *text)
{
    size_t used = strlen(context);
    snprintf((char *)context + used, 1024 - used, "%s\n", text);
}

static void add_omission(void *context, const sd_omission *omission)
{
    add_line(context, omission->file);
}

START_TEST(a_save_between_folders_tells_what_it_copies_and_leaves)
{
    sd_checkpoint *checkpoint = open_fixture(inputs[0]);
    OK(sd_checkpoint_save(checkpoint, scratch_path(""), NULL, &err));
    sd_checkpoint_free(checkpoint);
    const char *const names[] = {"config.json", "trainer_state.json"};
    for (size_t i = 0; i < 2; i++) {
        FILE *file = fopen(scratch_path(names[i]), "w");
        ck_assert(file && fclose(file) == 0);
    }
    char told[1024] = "";
    sd_save_options options = {sizeof options, .context = told, .left_out = add_omission,
                               .copied = add_line};
    OK(sd_checkpoint_open(&checkpoint, scratch_path(""), NULL, &err));
    OK(sd_checkpoint_save(checkpoint, scratch_path(".out/"), &options, &err));
    char wanted[1024];
    snprintf(wanted, sizeof wanted, "trainer_state.json\n%s\n", scratch_path(".out/config.json"));
    ck_assert_str_eq(told, wanted);
    sd_checkpoint_free(checkpoint);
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
    tcase_add_loop_test(tests, saving_under_its_own_name_spares_a_newer_file, 0, 2);
    tcase_add_test(tests, a_set_of_shards_can_be_saved_in_place_repeatedly);
    tcase_add_loop_test(tests, no_file_takes_the_place_of_a_closed_standard_stream, 0, 2);
    tcase_add_test(tests, a_save_between_folders_tells_what_it_copies_and_leaves);
    tcase_add_test(tests, a_new_tensor_replaces_the_file);
    tcase_add_loop_test(tests, a_cancelled_save_can_be_repeated, 0, 2);
    tcase_add_test(tests, it_needs_a_file_and_keeps_its_format);
}
