/* One checkpoint used by several threads at once, and a file that another program changes. */
#include "support.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { THREADS = 4, MOST_ENTRIES = 64 };

typedef struct reading {
    const sd_checkpoint *checkpoint;
    uint8_t digests[MOST_ENTRIES][SD_SHA256_SIZE];
    bool succeeded;
} reading;

static void *read_everything(void *argument)
{
    reading *r = argument;
    sd_listing *listing = NULL;
    sd_diff *diff = NULL;
    sd_dict *dict = NULL;
    bool ok = sd_listing_new(&listing, r->checkpoint, NULL, NULL) == SD_OK &&
              sd_checkpoint_check(r->checkpoint, NULL, NULL, NULL, NULL) == SD_OK &&
              sd_dict_from_checkpoint(&dict, r->checkpoint, NULL, NULL) == SD_OK &&
              sd_diff_new(&diff, r->checkpoint, r->checkpoint, NULL, NULL) == SD_OK;
    for (size_t i = 0; ok && i < sd_listing_count(listing) && i < MOST_ENTRIES; i++) {
        const sd_tensor *tensor = sd_listing_at(listing, i)->tensor;
        ok = !tensor || sd_tensor_sha256(tensor, r->digests[i], NULL) == SD_OK;
    }
    r->succeeded = ok && sd_diff_count(diff) == 0;
    sd_dict_free(dict);
    sd_diff_free(diff);
    sd_listing_free(listing);
    return NULL;
}

static const char *const shared_files[] = {"constructed/rezipped_deflate.pt", "sharded/bin",
                                           "tensors/sparse.pt", "whole_model/model.pt"};

START_TEST(threads_share_a_checkpoint)
{
    sd_checkpoint *checkpoint = open_fixture(shared_files[_i]);
    reading readings[THREADS + 1];
    pthread_t threads[THREADS];
    for (size_t i = 0; i <= THREADS; i++)
        readings[i] = (reading){.checkpoint = checkpoint};
    for (size_t i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, read_everything, &readings[i]), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    const reading *alone = &readings[THREADS];
    read_everything(&readings[THREADS]);
    for (size_t i = 0; i < THREADS; i++) {
        ck_assert(readings[i].succeeded);
        ck_assert_mem_eq(readings[i].digests, alone->digests, sizeof alone->digests);
    }
    sd_checkpoint_free(checkpoint);
}
END_TEST

START_TEST(a_changed_file_gives_an_error)
{
    size_t size;
    void *content = read_file(fixture_path("roots/bare_tensor.pt"), &size);
    const char *path = scratch_path("changing.pt");
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    ck_assert(write(fd, content, size) == (ssize_t)size);
    ck_assert_int_eq(futimens(fd, (struct timespec[2]){{0}}), 0);
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_open(&checkpoint, path, NULL, &err));
    const sd_tensor *tensor = sd_value_tensor(sd_checkpoint_root(checkpoint));
    float values[1024];
    uint8_t digest[SD_SHA256_SIZE];
    OK(sd_tensor_copy(tensor, values, sizeof values, &err));

    ck_assert(_i == 0 ? ftruncate(fd, 0) == 0 : pwrite(fd, "x", 1, 0) == 1);
    FAILS(sd_tensor_copy(tensor, values, sizeof values, &err), SD_ERR_IO, "changed while");
    FAILS(sd_tensor_read_float32(tensor, 0, values, 1, &err), SD_ERR_IO, "changed while");
    FAILS(sd_tensor_sha256(tensor, digest, &err), SD_ERR_IO, "changed while");
    sd_checkpoint_free(checkpoint);
    close(fd);
    free(content);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, threads_share_a_checkpoint, 0,
                        sizeof shared_files / sizeof *shared_files);
    tcase_add_loop_test(tests, a_changed_file_gives_an_error, 0, 2);
}
