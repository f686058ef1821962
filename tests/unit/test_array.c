/* Arrays, slices, casts and DLPack, as a loader's author uses them. */
#include "support.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 300, COLUMNS = 100, COUNT = ROWS * COLUMNS };

/* Element i of "w" is i. */
static sd_dict *open_counting(const char *name, sd_format format)
{
    static float numbers[COUNT];
    for (int i = 0; i < COUNT; i++)
        numbers[i] = (float)i;
    sd_tensor *tensor = make_tensor(SD_FLOAT32, 2, (int64_t[]){ROWS, COLUMNS}, numbers);
    sd_dict *dict;
    OK(sd_dict_new(&dict, &err));
    OK(sd_dict_set(dict, "w", tensor, &err));
    sd_save_options options = {sizeof options, format, .replace = true};
    OK(sd_dict_save(dict, scratch_path(name), &options, &err));
    sd_dict_free(dict);
    sd_tensor_free(tensor);
    OK(sd_dict_open(&dict, scratch_path(name), NULL, NULL, &err));
    return dict;
}

START_TEST(data_is_copied_only_where_it_must_be)
{
    sd_dict *dict = open_counting("a.pt", SD_FORMAT_ZIP);
    sd_array *plain;
    sd_array *paged;
    sd_array *own;
    OK(sd_array_new(&plain, sd_dict_find(dict, "w"), NULL, &err));
    sd_array_options options = {sizeof options, .alignment = 4096, .check = true};
    OK(sd_array_new(&paged, sd_dict_find(dict, "w"), &options, &err));
    options = (sd_array_options){sizeof options, .writable = true};
    OK(sd_array_new(&own, sd_dict_find(dict, "w"), &options, &err));
    ck_assert_ptr_eq(plain->data, sd_tensor_data(sd_dict_find(dict, "w"), 1));
    sd_dict_free(dict);
    ck_assert(!plain->is_copy && !own->is_copy);
    ck_assert(paged->is_copy == ((uintptr_t)plain->data % 4096 != 0));
    ck_assert_uint_eq((uintptr_t)paged->data % 4096, 0);
    ck_assert_mem_eq(plain->data, paged->data, COUNT * sizeof(float));
    ((float *)own->data)[7] = -1;
    ck_assert(((const float *)plain->data)[7] == 7);
    sd_array_free(plain);
    sd_array_free(paged);
    sd_array_free(own);
}
END_TEST

START_TEST(misaligned_data_is_usable)
{
    alignas(float) const char bytes[9] = {1, 0, 0, (char)0x80, 0x3F, 0, 0, 0, 0x40};
    sd_storage *storage;
    sd_tensor *tensor;
    sd_array *array;
    OK(sd_storage_wrap(&storage, bytes + 1, 8, NULL, &err));
    OK(sd_tensor_new(&tensor, storage, SD_FLOAT32, 1, (int64_t[]){2}, NULL, &err));
    ck_assert_ptr_null(sd_tensor_data(tensor, alignof(float)));
    OK(sd_array_new(&array, tensor, NULL, &err));
    ck_assert(array->is_copy && ((float *)array->data)[0] == 1 && ((float *)array->data)[1] == 2);
    sd_array_free(array);
    sd_tensor_free(tensor);
    sd_storage_free(storage);
}
END_TEST

START_TEST(a_slice_of_columns_in_another_dtype)
{
    sd_dict *dict = open_counting("a.safetensors", SD_FORMAT_NONE);
    const sd_tensor *whole = sd_dict_find(dict, "w");
    sd_tensor *slice;
    FAILS(sd_tensor_slice(&slice, whole, 2, 0, 1, 1, &err), SD_ERR_ARGUMENT, "no dimension 2");
    FAILS(sd_tensor_slice(&slice, whole, 1, 90, 6, 2, &err), SD_ERR_ARGUMENT, "of size 100");
    FAILS(sd_tensor_select(&slice, whole, 0, ROWS, &err), SD_ERR_ARGUMENT, "of size 300");
    OK(sd_tensor_slice(&slice, whole, 1, 91, 5, 2, &err));
    sd_dict_free(dict);
    sd_array *array;
    sd_array_options options = {sizeof options, .dtype = SD_FLOAT64};
    OK(sd_array_new(&array, slice, &options, &err));
    ck_assert(array->rank == 2 && array->shape[1] == 5 && array->strides[0] == 5);
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < 5; i++)
            ck_assert(((double *)array->data)[5 * row + i] == row * COLUMNS + 91 + 2 * i);
    }
    sd_array_free(array);
    sd_tensor_free(slice);
}
END_TEST

START_TEST(a_missing_key_is_an_error_and_no_crash)
{
    sd_dict *dict = open_counting("a.pt", SD_FORMAT_LEGACY);
    const sd_tensor *absent = sd_dict_find(dict, "nope");
    sd_array *array;
    sd_tensor *cast;
    struct DLManagedTensorVersioned *exported;
    float room[1];
    FAILS(sd_array_new(&array, absent, NULL, &err), SD_ERR_ARGUMENT, "absent");
    FAILS(sd_tensor_cast(&cast, absent, SD_FLOAT16, &err), SD_ERR_ARGUMENT, "absent");
    FAILS(sd_tensor_to_dlpack(&exported, absent, NULL, &err), SD_ERR_ARGUMENT, "absent");
    FAILS(sd_tensor_copy(absent, room, sizeof room, &err), SD_ERR_ARGUMENT, "absent");
    FAILS(sd_tensor_read_float32(absent, 0, room, 1, &err), SD_ERR_ARGUMENT, "absent");
    ck_assert(!array && !cast && !exported);
    sd_dict_free(dict);
}
END_TEST

static void count_release(void *count)
{
    ++*(int *)count;
}

START_TEST(trimming_releases_what_was_replaced)
{
    int released = 0;
    sd_storage_options options = {sizeof options, NULL, count_release, &released};
    sd_storage *storage;
    sd_tensor *first;
    OK(sd_storage_wrap(&storage, "abcd", 4, &options, &err));
    OK(sd_tensor_new(&first, storage, SD_UINT8, 1, (int64_t[]){4}, NULL, &err));
    sd_dict *dict;
    OK(sd_dict_open(&dict, fixture_path("prefix/plain.pt"), NULL, NULL, &err));
    size_t count = sd_dict_count(dict);
    OK(sd_dict_set(dict, "fc.bias", first, &err));
    sd_tensor_free(first);
    sd_storage_free(storage);
    OK(sd_dict_trim(dict, &err));
    OK(sd_dict_set(dict, "fc.bias", sd_dict_find(dict, "fc.weight"), &err));
    ck_assert_int_eq(released, 0);
    OK(sd_dict_trim(dict, &err));
    ck_assert_int_eq(released, 1);
    ck_assert_uint_eq(sd_dict_count(dict), count);
    ck_assert_ptr_eq(sd_tensor_storage(sd_dict_find(dict, "fc.bias")),
                     sd_tensor_storage(sd_dict_find(dict, "fc.weight")));
    const sd_value *root = sd_checkpoint_root(sd_dict_checkpoint(dict));
    ck_assert_ptr_nonnull(sd_value_find(sd_value_metadata(root), "fc"));
    sd_dict_free(dict);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, data_is_copied_only_where_it_must_be);
    tcase_add_test(tests, misaligned_data_is_usable);
    tcase_add_test(tests, a_slice_of_columns_in_another_dtype);
    tcase_add_test(tests, a_missing_key_is_an_error_and_no_crash);
    tcase_add_test(tests, trimming_releases_what_was_replaced);
}
