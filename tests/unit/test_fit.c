/* A C loader that declares what it needs. */
#include "support.h"

#include <string.h>

static sd_needs *needs_of_two_layers(void)
{
    sd_needs *needs;
    OK(sd_needs_new(&needs, &err));
    OK(sd_needs_add(needs, "layers.0.weight", 2, (int64_t[]){2, 3}, &err));
    OK(sd_needs_add(needs, "layers.1.weight", 2, (int64_t[]){2, 3}, &err));
    return needs;
}

/* Each key's tensor starts with the key's position. */
static sd_dict *dict_of(const char *const *keys, int64_t columns)
{
    sd_dict *dict;
    OK(sd_dict_new(&dict, &err));
    for (size_t i = 0; keys[i]; i++) {
        sd_tensor *tensor =
            make_tensor(SD_FLOAT32, 2, (int64_t[]){2, columns}, (float[8]){(float)i});
        OK(sd_dict_set(dict, keys[i], tensor, &err));
        sd_tensor_free(tensor);
    }
    return dict;
}

static sd_fit *fit_of(const sd_dict *dict, const sd_needs *needs)
{
    sd_fit *fit;
    OK(sd_fit_new(&fit, sd_dict_checkpoint(dict), NULL, needs, &err));
    return fit;
}

START_TEST(a_loader_gets_the_report)
{
    sd_needs *needs = needs_of_two_layers();
    sd_dict *dict = dict_of((const char *[]){"m.layers.0.weight", "m.layers.1.weight", NULL}, 3);
    sd_fit *fit = fit_of(dict, needs);
    sd_dict_free(dict);
    sd_needs_free(needs);
    const char *report;
    OK(sd_fit_report(fit, 0, &report, &err));
    ck_assert_str_eq(report, "Missing (2 keys):\n"
                             "  layers.{0..1}.weight\n"
                             "Unexpected (2 keys):\n"
                             "  m.layers.{0..1}.weight\n"
                             "strict=False would load 0 of 2 tensors, 0 of 12 parameters:\n"
                             "the model would keep its initial weights.\n");
    ck_assert_uint_eq(sd_fit_count(fit), 4);
    ck_assert_ptr_null(sd_fit_at(fit, 4));
    sd_fit_free(fit);
}
END_TEST

START_TEST(a_mismatch_gives_both_shapes)
{
    sd_needs *needs = needs_of_two_layers();
    sd_dict *dict = dict_of((const char *[]){"layers.1.weight", "a.x", "b.x", NULL}, 4);
    sd_fit *fit = fit_of(dict, needs);
    const sd_misfit *misfit = sd_fit_at(fit, 1);
    ck_assert_int_eq(misfit->kind, SD_MISFIT_MISMATCHED);
    ck_assert_str_eq(misfit->key, "layers.1.weight");
    ck_assert_str_eq(misfit->reason, "is [2, 4], needs [2, 3]");
    const char *report;
    OK(sd_fit_report(fit, 1, &report, &err));
    ck_assert_ptr_nonnull(strstr(report, "  a.x\n  ... and 1 more key\n"));
    sd_fit_free(fit);
    sd_dict_free(dict);
    sd_needs_free(needs);
}
END_TEST

START_TEST(a_loader_applies_the_reading)
{
    sd_needs *needs = needs_of_two_layers();
    sd_dict *dict = dict_of(
        (const char *[]){"probe.weight", "m.layers.1.weight", "m.layers.0.weight", NULL}, 3);
    sd_readings *readings;
    OK(sd_readings_new(&readings, sd_dict_checkpoint(dict), NULL, needs, &err));
    ck_assert_uint_eq(sd_readings_count(readings), 1);
    const sd_rules *rules = sd_readings_at(readings, 0);
    ck_assert_uint_eq(sd_rules_count(rules), 2);
    ck_assert_str_eq(sd_rules_at(rules, 0)->pattern, "^m\\.");
    ck_assert_int_eq(sd_rules_at(rules, 1)->kind, SD_RULE_DROP);
    OK(sd_dict_apply_rules(dict, rules, NULL, &err));
    sd_fit *fit = fit_of(dict, needs);
    ck_assert_uint_eq(sd_fit_count(fit), 0);
    ck_assert_uint_eq(sd_fit_summarize(fit)->loaded_elements, 12);
    float first;
    OK(sd_tensor_read_float32(sd_dict_find(dict, "layers.0.weight"), 0, &first, 1, &err));
    ck_assert_float_eq(first, 2);
    sd_fit_free(fit);
    sd_readings_free(readings);
    sd_dict_free(dict);
    sd_needs_free(needs);
}
END_TEST

START_TEST(a_refused_rule_changes_nothing)
{
    sd_dict *dict = dict_of((const char *[]){"a.w", "b.w", "c.w", NULL}, 3);
    sd_rules *rules;
    OK(sd_rules_new(&rules, &err));
    FAILS(sd_rules_add(rules, SD_RULE_REPLACE, "(", "", &err), SD_ERR_ARGUMENT, "malformed");
    FAILS(sd_rules_add(rules, SD_RULE_REPLACE, "a", NULL, &err), SD_ERR_ARGUMENT, "replacement");
    FAILS(sd_rules_add(rules, SD_RULE_DROP, "a", "b", &err), SD_ERR_ARGUMENT, "replacement");
    ck_assert_uint_eq(sd_rules_count(rules), 0);
    OK(sd_rules_add(rules, SD_RULE_DROP, "a.*", NULL, &err));
    OK(sd_rules_add(rules, SD_RULE_REPLACE, "^[bc]", "x", &err));
    FAILS(sd_dict_apply_rules(dict, rules, NULL, &err), SD_ERR_CONFLICT, "'b.w' and 'c.w'");
    ck_assert_uint_eq(sd_dict_count(dict), 3);
    ck_assert_ptr_nonnull(sd_dict_find(dict, "b.w"));
    sd_rules_free(rules);
    sd_dict_free(dict);
}
END_TEST

START_TEST(needs_are_checked)
{
    sd_needs *needs = needs_of_two_layers();
    FAILS(sd_needs_add(needs, "layers.0.weight", 0, NULL, &err), SD_ERR_CONFLICT, "twice");
    FAILS(sd_needs_add(needs, NULL, 0, NULL, &err), SD_ERR_ARGUMENT, "key");
    FAILS(sd_needs_add(needs, "a", 1, (int64_t[]){-1}, &err), SD_ERR_ARGUMENT, "shape");
    FAILS(sd_needs_add(needs, "a", 2, (int64_t[]){INT64_MAX, 4}, &err), SD_ERR_ARGUMENT, "shape");
    OK(sd_needs_add(needs, "a", 0, NULL, &err));
    sd_needs_free(needs);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_loader_gets_the_report);
    tcase_add_test(tests, a_mismatch_gives_both_shapes);
    tcase_add_test(tests, a_loader_applies_the_reading);
    tcase_add_test(tests, a_refused_rule_changes_nothing);
    tcase_add_test(tests, needs_are_checked);
}
