/* The builder's failures, and the getters that show how a value was pickled. */
#include "support.h"

#include <string.h>

START_TEST(the_first_failure_is_kept)
{
    sd_builder *b;
    sd_checkpoint *checkpoint;
    OK(sd_builder_new(&b, &err));
    sd_value *dict = sd_build_dict(b);
    sd_build_entry(b, dict, sd_build_list(b), sd_build_none(b));
    sd_build_field(b, dict, "w", sd_build_tensor(b, NULL));
    FAILS(sd_builder_finish(&checkpoint, b, dict, &err), SD_ERR_ARGUMENT, "a key is NULL, or");
    ck_assert_ptr_null(checkpoint);
    sd_builder_free(b);
}
END_TEST

START_TEST(a_pickle_takes_values_by_position)
{
    static const char pickle[] = "\x80\x02"
                                 "cargparse\nNamespace\n)\x81}X\x01\0\0\0aK\0Qsb.";
    sd_builder *b;
    sd_checkpoint *checkpoint;
    OK(sd_builder_new(&b, &err));
    sd_value *root =
        sd_build_pickled(b, pickle, sizeof pickle, (sd_value *[]){sd_build_int(b, 7)}, 1);
    OK(sd_builder_finish(&checkpoint, b, root, &err));
    ck_assert_ptr_null(sd_build_none(b));
    sd_builder_free(b);
    const char *names[2];
    int64_t number;
    ck_assert(sd_value_global(sd_value_part(root, SD_OBJECT_CLASS), &names[0], &names[1]));
    ck_assert(strcmp(names[0], "argparse") == 0 && strcmp(names[1], "Namespace") == 0);
    ck_assert(!sd_value_part(root, SD_OBJECT_CALLEE) && !sd_value_type(root));
    ck_assert_str_eq(sd_value_type(sd_value_part(root, SD_OBJECT_ARGUMENTS)), "tuple");
    ck_assert(sd_value_int(sd_value_find(sd_value_part(root, SD_OBJECT_STATE), "a"), &number));
    ck_assert_int_eq(number, 7);
    sd_checkpoint_free(checkpoint);

    OK(sd_builder_new(&b, &err));
    root = sd_build_pickled(b, pickle, sizeof pickle, NULL, 0);
    FAILS(sd_builder_finish(&checkpoint, b, root, &err), SD_ERR_FORMAT, "names no value");
    sd_builder_free(b);
}
END_TEST

START_TEST(a_numpy_array_is_read_as_a_tensor)
{
    /* numpy.array([1, -2], "int16"), as protocol 2 spells it. */
    static const char pickle[] =
        "\x80\x02"
        "cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\x01"
        "b\x87R(K\x01K\x02\x85"
        "cnumpy\ndtype\nU\x02i2\x89\x88\x87R\x89"
        "c_codecs\nencode\nX\x06\0\0\0\x01\0\xc3\xbe\xc3\xbfU\x06latin1\x86Rtb.";
    sd_builder *b;
    sd_checkpoint *checkpoint;
    sd_tensor *tensor;
    OK(sd_builder_new(&b, &err));
    sd_value *root = sd_build_pickled(b, pickle, sizeof pickle, NULL, 0);
    OK(sd_builder_finish(&checkpoint, b, root, &err));
    sd_builder_free(b);
    FAILS(sd_value_array(&tensor, sd_value_part(root, SD_OBJECT_STATE), &err), SD_ERR_UNSUPPORTED,
          "no numpy array");
    OK(sd_value_array(&tensor, root, &err));
    sd_checkpoint_free(checkpoint);
    float values[2];
    OK(sd_tensor_read_float32(tensor, 0, values, 2, &err));
    ck_assert(sd_tensor_dtype(tensor) == SD_INT16 && values[0] == 1 && values[1] == -2);
    sd_tensor_free(tensor);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_first_failure_is_kept);
    tcase_add_test(tests, a_pickle_takes_values_by_position);
    tcase_add_test(tests, a_numpy_array_is_read_as_a_tensor);
}
