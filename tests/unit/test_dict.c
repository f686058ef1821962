#include "support.h"

#include <stdio.h>

static sd_tensor *scalar(int32_t value)
{
    return make_tensor(SD_INT32, 0, NULL, &value);
}

static void set(sd_dict *dict, const char *key, int32_t value)
{
    sd_tensor *tensor = scalar(value);
    OK(sd_dict_set(dict, key, tensor, &err));
    sd_tensor_free(tensor);
}

static int32_t value_of(const sd_tensor *tensor)
{
    int32_t value;
    ck_assert_ptr_nonnull(tensor);
    OK(sd_tensor_copy(tensor, &value, sizeof value, &err));
    return value;
}

/* "a=1 b=2 ", having checked that the index agrees with the order. */
static const char *contents(const sd_dict *dict)
{
    static char text[256];
    int used = 0;
    text[0] = '\0';
    for (size_t i = 0; i < sd_dict_count(dict); i++) {
        ck_assert_ptr_eq(sd_dict_find(dict, sd_dict_key(dict, i)), sd_dict_tensor(dict, i));
        used += snprintf(text + used, sizeof text - (size_t)used, "%s=%d ", sd_dict_key(dict, i),
                         value_of(sd_dict_tensor(dict, i)));
    }
    return text;
}

static sd_dict *abc(void)
{
    sd_dict *dict;
    OK(sd_dict_new(&dict, &err));
    set(dict, "a", 1);
    set(dict, "b", 2);
    set(dict, "c", 3);
    return dict;
}

START_TEST(entries_keep_their_places)
{
    sd_dict *dict = abc();
    set(dict, "a", 4);
    OK(sd_dict_rename(dict, "b", "z", &err));
    ck_assert_str_eq(contents(dict), "a=4 z=2 c=3 ");
    OK(sd_dict_remove(dict, "a", &err));
    set(dict, "b", 5);
    ck_assert_str_eq(contents(dict), "z=2 c=3 b=5 ");
    ck_assert_ptr_null(sd_dict_find(dict, "a"));
    ck_assert_ptr_null(sd_dict_key(dict, 3));
    sd_dict_free(dict);
}

START_TEST(a_refused_edit_changes_nothing)
{
    sd_dict *dict = abc();
    set(dict, "module.x", 4);
    set(dict, "module.b", 5);
    sd_edit_options options = SD_OPTIONS(sd_edit_options);
    OK(sd_changes_new(&options.changes, &err));
    FAILS(sd_dict_strip_prefix(dict, NULL, &options, &err), SD_ERR_CONFLICT, "'b' and 'module.b'");
    FAILS(sd_dict_rename(dict, "a", "c", &err), SD_ERR_CONFLICT, "'c' is taken");
    FAILS(sd_dict_remove(dict, "q", &err), SD_ERR_NOT_FOUND, "'q'");
    FAILS(sd_dict_set(dict, "\xff", sd_dict_tensor(dict, 0), &err), SD_ERR_ARGUMENT, "UTF-8");
    ck_assert_str_eq(contents(dict), "a=1 b=2 c=3 module.x=4 module.b=5 ");
    ck_assert_uint_eq(sd_changes_count(options.changes), 0);
    sd_changes_free(options.changes);
    sd_dict_free(dict);
}

START_TEST(edits_survive_a_save)
{
    sd_dict *dict = abc();
    sd_dict *loaded;
    OK(sd_dict_add_prefix(dict, "net", NULL, &err));
    OK(sd_dict_map_location(dict, "cpu=cuda:2", NULL, &err));
    OK(sd_dict_save(dict, scratch_path("x.pt"), NULL, &err));
    FAILS(sd_dict_save(dict, scratch_path("x.pt"), NULL, &err), SD_ERR_EXISTS, "x.pt");
    OK(sd_dict_open(&loaded, scratch_path("x.pt"), NULL, NULL, &err));
    ck_assert_str_eq(contents(loaded), "net.a=1 net.b=2 net.c=3 ");
    ck_assert_str_eq(sd_tensor_device(sd_dict_tensor(loaded, 0)), "cuda:2");
    OK(sd_dict_strip_prefix(loaded, "net.", NULL, &err));
    ck_assert_str_eq(contents(loaded), "a=1 b=2 c=3 ");
    sd_dict_free(loaded);
    sd_dict_free(dict);
}

/* Keys that are not dotted and values that are scalars do not stop a dictionary being one. */
START_TEST(any_dictionary_takes_a_prefix)
{
    sd_dict *dict;
    OK(sd_dict_new(&dict, &err));
    OK(sd_dict_add_prefix(dict, NULL, NULL, &err));
    set(dict, "rng", 1);
    OK(sd_dict_add_prefix(dict, NULL, NULL, &err));
    ck_assert_str_eq(contents(dict), "module.rng=1 ");
    sd_dict_free(dict);
}

START_TEST(compares)
{
    sd_dict *a = abc();
    sd_dict *b = abc();
    sd_diff *diff;
    set(b, "b", 9);
    OK(sd_dict_compare(&diff, a, b, NULL, &err));
    ck_assert_uint_eq(sd_diff_count(diff), 1);
    ck_assert_str_eq(sd_value_string(sd_path_key(sd_diff_at(diff, 0)->path), NULL), "b");
    ck_assert_double_eq(sd_diff_at(diff, 0)->max_abs, 7);
    sd_diff_free(diff);
    sd_dict_free(a);
    sd_dict_free(b);
}

START_TEST(finds_among_many_after_removals)
{
    enum { COUNT = 3000 };
    char key[16];
    sd_dict *dict;
    OK(sd_dict_new(&dict, &err));
    for (int i = 0; i < COUNT; i++) {
        snprintf(key, sizeof key, "%d", i);
        set(dict, key, i);
    }
    for (int i = 0; i < COUNT; i += 3) {
        snprintf(key, sizeof key, "%d", i);
        OK(sd_dict_remove(dict, key, &err));
    }
    for (int i = 0; i < COUNT; i++) {
        snprintf(key, sizeof key, "%d", i);
        const sd_tensor *found = sd_dict_find(dict, key);
        ck_assert_int_eq(found ? value_of(found) : -1, i % 3 ? i : -1);
    }
    sd_dict_free(dict);
}

START_TEST(is_taken_from_wherever_the_model_is)
{
    static const char *const names[] = {"whole_model/dataparallel_cuda0.pt",
                                        "training/weights_only_safe.pt",
                                        "legacy/v1_1_training.pth"};
    sd_dict *dict;
    OK(sd_dict_open(&dict, fixture_path(names[_i]), NULL, NULL, &err));
    OK(sd_dict_strip_wrappers(dict, NULL, &err));
    ck_assert_uint_eq(sd_dict_count(dict), 10);
    ck_assert_uint_eq(sd_tensor_count(sd_dict_find(dict, "fc.weight")), 12);
    sd_dict_free(dict);
}

START_TEST(several_models_need_a_choice)
{
    sd_dict *dict;
    FAILS(sd_dict_open(&dict, fixture_path("training/gan_one_prefixed.pt"), NULL, NULL, &err),
          SD_ERR_AMBIGUOUS, "Select one");
    ck_assert_ptr_null(dict);
}

START_TEST(keeps_ties_and_quantization)
{
    static const char *const names[] = {"tensors/tied_weights.pt", "tensors/quantized.pt",
                                        "tensors/views.pt", "constructed/big_endian.pt",
                                        "tensors/conj_neg.pt"};
    sd_checkpoint *original = open_fixture(names[_i]);
    sd_checkpoint *saved;
    sd_dict *dict;
    sd_diff *diff;
    sd_check_totals totals[2];
    sd_diff_options options = SD_OPTIONS(sd_diff_options);
    options.selection_a = sd_value_find(sd_checkpoint_root(original), "model") ? "model" : NULL;
    OK(sd_dict_from_checkpoint(&dict, original, NULL, &err));
    OK(sd_dict_save(dict, scratch_path("x.pt"), NULL, &err));
    OK(sd_checkpoint_open(&saved, scratch_path("x.pt"), NULL, &err));
    OK(sd_diff_new(&diff, original, saved, &options, &err));
    ck_assert_uint_eq(sd_diff_count(diff), 0);
    OK(sd_checkpoint_check(original, options.selection_a, NULL, &totals[0], &err));
    OK(sd_checkpoint_check(saved, NULL, NULL, &totals[1], &err));
    ck_assert_uint_eq(totals[0].storages, totals[1].storages);
    sd_diff_free(diff);
    sd_dict_free(dict);
    sd_checkpoint_free(saved);
    sd_checkpoint_free(original);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, entries_keep_their_places);
    tcase_add_test(tests, a_refused_edit_changes_nothing);
    tcase_add_test(tests, edits_survive_a_save);
    tcase_add_test(tests, any_dictionary_takes_a_prefix);
    tcase_add_test(tests, compares);
    tcase_add_test(tests, finds_among_many_after_removals);
    tcase_add_loop_test(tests, is_taken_from_wherever_the_model_is, 0, 3);
    tcase_add_test(tests, several_models_need_a_choice);
    tcase_add_loop_test(tests, keeps_ties_and_quantization, 0, 5);
}
