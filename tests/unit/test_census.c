#include "support.h"

#include <stdlib.h>
#include <string.h>

/* The checkpoint is freed at once, as a rank's would be before it sends the bytes. */
static sd_fingerprint *fingerprint_of(const char *name)
{
    sd_checkpoint *checkpoint = open_fixture(name);
    sd_fingerprint *fingerprint;
    OK(sd_fingerprint_new(&fingerprint, checkpoint, NULL, &err));
    sd_checkpoint_free(checkpoint);
    return fingerprint;
}

static void add(sd_census *census, const char *name)
{
    sd_fingerprint *fingerprint = fingerprint_of(name);
    size_t size;
    const void *bytes = sd_fingerprint_data(fingerprint, &size);
    OK(sd_census_add(census, bytes, size, &err));
    sd_fingerprint_free(fingerprint);
}

START_TEST(the_first_input_can_be_outvoted)
{
    sd_census *census;
    OK(sd_census_new(&census, &err));
    add(census, "prefix/dataparallel.pt");
    add(census, "prefix/plain.pt");
    add(census, "prefix/plain.pt");
    OK(sd_census_finish(census, &err));
    const sd_census_summary *summary = sd_census_summarize(census);
    ck_assert_int_eq(summary->verdict, SD_VERDICT_PREFIX_ONLY);
    ck_assert(summary->inputs == 3 && summary->groups == 2 && summary->outliers == 1);
    ck_assert(sd_census_is_outlier(census, 0) && !sd_census_is_outlier(census, 1));
    ck_assert(sd_census_group(census, 0) == 1 && sd_census_group(census, 2) == 0);
    ck_assert_uint_eq(sd_census_count(census), 1);
    ck_assert_uint_eq(sd_census_at(census, 0)->keys, 10);
    ck_assert_uint_eq(sd_census_side_of(census, 0, 0), 1);
    ck_assert_str_eq(sd_census_side(census, 0, 1)->description, "module.");
    ck_assert(!sd_census_at(census, 1) && !sd_census_side(census, 0, 2));
    ck_assert(sd_census_group(census, 3) == SIZE_MAX &&
              sd_census_side_of(census, 0, 3) == SIZE_MAX);
    sd_census_free(census);
}
END_TEST

START_TEST(damaged_bytes_change_nothing)
{
    sd_fingerprint *fingerprint = fingerprint_of("prefix/plain.pt");
    size_t size;
    const void *bytes = sd_fingerprint_data(fingerprint, &size);
    uint8_t *copy = malloc(size);
    ck_assert_ptr_nonnull(copy);
    sd_census *census;
    OK(sd_census_new(&census, &err));
    for (size_t i = 0; i < size; i++) {
        memcpy(copy, bytes, size);
        FAILS(sd_census_add(census, copy, i, &err), SD_ERR_FORMAT, "fingerprint");
        copy[i] ^= 1;
        FAILS(sd_census_add(census, copy, size, &err), SD_ERR_FORMAT, "fingerprint");
    }
    FAILS(sd_census_finish(census, &err), SD_ERR_ARGUMENT, "no inputs");
    OK(sd_census_add(census, bytes, size, &err));
    OK(sd_census_finish(census, &err));
    ck_assert(sd_census_summarize(census)->inputs == 1 && sd_census_count(census) == 0);
    FAILS(sd_census_add(census, bytes, size, &err), SD_ERR_ARGUMENT, "closed");
    free(copy);
    sd_census_free(census);
    sd_fingerprint_free(fingerprint);
}
END_TEST

START_TEST(a_listed_tensor_has_a_hash_but_no_data)
{
    sd_checkpoint *real = open_fixture("roots/bare_tensor.pt");
    sd_checkpoint *listed = open_fixture("roots/bare_tensor.pt.expected.json");
    ck_assert_int_eq(sd_checkpoint_format(listed), SD_FORMAT_LISTING);
    const sd_tensor *tensor = sd_value_tensor(sd_checkpoint_root(listed));
    uint8_t digests[2][SD_SHA256_SIZE];
    OK(sd_tensor_sha256(sd_value_tensor(sd_checkpoint_root(real)), digests[0], &err));
    OK(sd_tensor_sha256(tensor, digests[1], &err));
    ck_assert_mem_eq(digests[0], digests[1], SD_SHA256_SIZE);
    float values[6];
    ck_assert_ptr_null(sd_tensor_data(tensor, 1));
    FAILS(sd_tensor_copy(tensor, values, sizeof values, &err), SD_ERR_UNSUPPORTED, "is a listing");
    OK(sd_checkpoint_set_tensor(real, "", tensor, &err));
    sd_checkpoint_free(listed);
    FAILS(sd_checkpoint_save(real, scratch_path("out.pt"), NULL, &err), SD_ERR_UNSUPPORTED,
          "is a listing");
    sd_checkpoint_free(real);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_first_input_can_be_outvoted);
    tcase_add_test(tests, damaged_bytes_change_nothing);
    tcase_add_test(tests, a_listed_tensor_has_a_hash_but_no_data);
}
