/* A program gets the totals and the JSON that sd-load prints. */
#include "support.h"

#include <stdio.h>
#include <string.h>

static sd_checkpoint *tied_model(void)
{
    sd_checkpoint *checkpoint;
    sd_tensor *weight = make_tensor(SD_FLOAT32, 2, (int64_t[]){2, 2}, (float[]){1, 2, 3, 4});
    sd_tensor *count = make_tensor(SD_INT64, 0, NULL, (int64_t[]){7});
    OK(sd_checkpoint_new(&checkpoint, &err));
    OK(sd_checkpoint_set_tensor(checkpoint, "module.a.weight", weight, &err));
    OK(sd_checkpoint_set_tensor(checkpoint, "count", count, &err));
    OK(sd_checkpoint_set_tensor(checkpoint, "module.b.weight", weight, &err));
    OK(sd_checkpoint_set_string(checkpoint, "note", "\"\xC3\xA9\n", &err));
    sd_tensor_free(weight);
    sd_tensor_free(count);
    return checkpoint;
}

static void expect_total(const sd_total *total, const char *name, uint64_t tensors, uint64_t bytes)
{
    ck_assert_str_eq(total->name, name);
    ck_assert_uint_eq(total->tensors, tensors);
    ck_assert_uint_eq(total->bytes, bytes);
}

START_TEST(adds_up)
{
    sd_checkpoint *checkpoint = tied_model();
    sd_listing *listing;
    OK(sd_listing_new_totals(&listing, checkpoint, NULL, &err));
    expect_total(sd_listing_total(listing, SD_ALL_TENSORS, 0), "", 3, 40);
    expect_total(sd_listing_total(listing, SD_BY_WRAPPER, 0), "module.", 2, 32);
    ck_assert_uint_eq(sd_listing_count(listing), 0);
    sd_listing_free(listing);
    OK(sd_listing_new(&listing, checkpoint, NULL, &err));
    expect_total(sd_listing_total(listing, SD_ALL_TENSORS, 0), "", 3, 40);
    expect_total(sd_listing_total(listing, SD_BY_DTYPE, 0), "float32", 2, 32);
    expect_total(sd_listing_total(listing, SD_BY_DTYPE, 1), "int64", 1, 8);
    expect_total(sd_listing_total(listing, SD_BY_DEVICE, 0), "cpu", 3, 40);
    expect_total(sd_listing_total(listing, SD_BY_WRAPPER, 0), "module.", 2, 32);
    expect_total(sd_listing_total(listing, SD_BY_LAYOUT, 0), "strided", 3, 40);
    ck_assert_ptr_null(sd_listing_total(listing, SD_BY_DTYPE, 2));
    ck_assert_ptr_null(sd_listing_total(NULL, SD_ALL_TENSORS, 0));
    for (size_t i = 1; i <= 3; i++)
        ck_assert_uint_eq(sd_listing_at(listing, i)->shared_storage, i != 2);
    sd_listing_free(listing);
    sd_checkpoint_free(checkpoint);
}

START_TEST(what_it_writes_stands_for_the_checkpoint)
{
    sd_checkpoint *checkpoint = tied_model();
    sd_checkpoint *listed;
    sd_listing *listing;
    sd_diff *diff;
    FILE *file = fopen(scratch_path("listing.json"), "w");
    OK(sd_listing_new(&listing, checkpoint, NULL, &err));
    OK(sd_listing_hash(listing, NULL, &err));
    OK(sd_listing_write(listing, file, NULL, &err));
    ck_assert_int_eq(fclose(file), 0);
    OK(sd_checkpoint_open(&listed, scratch_path("listing.json"), NULL, &err));
    OK(sd_diff_new(&diff, checkpoint, listed, NULL, &err));
    ck_assert(sd_diff_count(diff) == 0 && sd_diff_summarize(diff)->tensors == 3);

    file = fopen(scratch_path("listing.json"), "r");
    FAILS(sd_listing_write(listing, file, NULL, &err), SD_ERR_IO, "cannot write");
    ck_assert_int_eq(fclose(file), 0);
    sd_diff_free(diff);
    sd_listing_free(listing);
    sd_checkpoint_free(listed);
    sd_checkpoint_free(checkpoint);
}

START_TEST(a_value_as_json)
{
    sd_checkpoint *checkpoint = tied_model();
    const sd_value *note = sd_value_find(sd_checkpoint_root(checkpoint), "note");
    char text[32];
    ck_assert_uint_eq(sd_value_json(note, text, sizeof text), 12);
    ck_assert_str_eq(text, "\"\\\"\\u00E9\\n\"");
    ck_assert_uint_eq(sd_value_json(note, text, 4), 12);
    ck_assert_uint_eq(strlen(text), 3);
    ck_assert_uint_eq(sd_value_json(NULL, NULL, 0), strlen("null"));
    sd_checkpoint_free(checkpoint);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, adds_up);
    tcase_add_test(tests, what_it_writes_stands_for_the_checkpoint);
    tcase_add_test(tests, a_value_as_json);
}
