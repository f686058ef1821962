#include "support.h"

#include <stdio.h>
#include <string.h>

static const sd_tensor *tensor_at(const sd_checkpoint *checkpoint, const char *path)
{
    const sd_value *value;
    OK(sd_checkpoint_select(checkpoint, path, &value, &err));
    return sd_value_tensor(value);
}

START_TEST(a_cast_is_readable_before_any_save)
{
    sd_checkpoint *checkpoint;
    sd_tensor *floats = make_tensor(SD_FLOAT32, 1, (int64_t[]){3}, (float[]){1, -2, 1e6F});
    OK(sd_checkpoint_new(&checkpoint, &err));
    OK(sd_checkpoint_set_tensor(checkpoint, "fc.weight", floats, &err));
    FAILS(sd_checkpoint_cast(checkpoint, SD_INT8, NULL, &err), SD_ERR_ARGUMENT, "float16");
    OK(sd_checkpoint_cast(checkpoint, SD_FLOAT16, NULL, &err));

    const sd_tensor *cast = tensor_at(checkpoint, "fc.weight");
    static const uint16_t halves[] = {0x3C00, 0xC000, 0x7C00};
    uint8_t bytes[sizeof halves];
    uint64_t overflows;
    OK(sd_tensor_copy(cast, bytes, sizeof bytes, &err));
    ck_assert_mem_eq(bytes, halves, sizeof halves);
    OK(sd_tensor_overflows(cast, &overflows, NULL, &err));
    ck_assert_uint_eq(overflows, 1);

    /* A view of its bytes starts and ends within elements. */
    sd_tensor *view;
    sd_tensor_options options = SD_OPTIONS(sd_tensor_options);
    options.offset = 1;
    OK(sd_tensor_new(&view, sd_tensor_storage(cast), SD_UINT8, 1, (int64_t[]){4}, &options, &err));
    OK(sd_tensor_copy(view, bytes, 4, &err));
    ck_assert_mem_eq(bytes, (const uint8_t *)halves + 1, 4);
    sd_tensor_free(view);
    sd_tensor_free(floats);
    sd_checkpoint_free(checkpoint);
}
END_TEST

START_TEST(flat_formats_need_the_weights_taken_out)
{
    sd_checkpoint *checkpoint = open_fixture("training/weights_only_safe.pt");
    const char *path = scratch_path("model.safetensors");
    ck_assert_int_eq(sd_checkpoint_save_format(checkpoint, path, NULL), SD_FORMAT_SAFETENSORS);
    FAILS(sd_checkpoint_save(checkpoint, path, NULL, &err), SD_ERR_CONFLICT, "cannot hold");
    OK(sd_checkpoint_keep_weights(checkpoint, NULL, &err));
    OK(sd_checkpoint_save(checkpoint, path, NULL, &err));

    sd_checkpoint *saved;
    OK(sd_checkpoint_open(&saved, path, NULL, &err));
    ck_assert_uint_eq(sd_value_count(sd_checkpoint_root(saved)),
                      sd_value_count(sd_checkpoint_root(checkpoint)));
    sd_save_options options = SD_OPTIONS(sd_save_options);
    options.max_shard_size = 100;
    ck_assert_int_eq(sd_checkpoint_save_format(saved, path, &options),
                     SD_FORMAT_SHARDED_SAFETENSORS);
    FAILS(sd_checkpoint_save_in_place(saved, &options, &err), SD_ERR_ARGUMENT, "keeps");
    sd_checkpoint_free(saved);
    sd_checkpoint_free(checkpoint);
}
END_TEST

/* A legacy file of OrderedDict(key=1), with the attribute note=2. */
static const char ANNOTATED[] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."
                                "\x80\x02M\xe9\x03."
                                "\x80\x02}."
                                "\x80\x02"
                                "ccollections\nOrderedDict\n)R"
                                "X\3\0\0\0keyK\1s"
                                "}X\4\0\0\0noteK\2sb."
                                "\x80\x02].";

static void keep_notice(void *context, const char *text)
{
    if (strstr(text, "'note'"))
        snprintf(context, 200, "%s", text);
}

/* The tools take out the state dict first, but a program may save without doing so. */
START_TEST(formats_of_one_dict_tell_of_its_attributes)
{
    char notice[200] = "";
    sd_checkpoint *checkpoint;
    OK(sd_checkpoint_open_memory(&checkpoint, ANNOTATED, sizeof ANNOTATED - 1, NULL, &err));
    sd_save_options options = SD_OPTIONS(sd_save_options);
    options.notice = keep_notice;
    options.context = notice;
    const char *path = scratch_path(_i ? "a.bin.index.json" : "a.safetensors");
    OK(sd_checkpoint_save(checkpoint, path, &options, &err));
    sd_checkpoint_free(checkpoint);
    ck_assert_ptr_nonnull(strstr(notice, "an attribute"));
    OK(sd_checkpoint_open(&checkpoint, path, NULL, &err));
    ck_assert_uint_eq(sd_value_count(sd_checkpoint_root(checkpoint)), (size_t)_i);
    ck_assert_ptr_null(sd_value_find(sd_checkpoint_root(checkpoint), "note"));
    sd_checkpoint_free(checkpoint);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, formats_of_one_dict_tell_of_its_attributes, 0, 2);
    tcase_add_test(tests, a_cast_is_readable_before_any_save);
    tcase_add_test(tests, flat_formats_need_the_weights_taken_out);
}
