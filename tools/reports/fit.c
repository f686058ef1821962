#include "reports/fit.h"

#include "common/messages.h"
#include "common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_GROUPS = 20 };

void print_fit(sd_fit *fit)
{
    const char *text;
    if (sd_fit_report(fit, MOST_GROUPS, &text, NULL) != SD_OK)
        must(NULL);
    fputs(text, stdout);
}

static json_t *key_as_json(const sd_misfit *misfit)
{
    json_t *key = json_stringn(misfit->key, misfit->key_size);
    return key ? key : json_text(misfit->key);
}

void misfits_as_json(const char *name, const sd_fit *fit, sd_misfit_kind kind)
{
    json_list(name);
    for (size_t i = 0; i < sd_fit_count(fit); i++) {
        if (sd_fit_at(fit, i)->kind == kind)
            json_item(key_as_json(sd_fit_at(fit, i)));
    }
}

void fit_as_json(const sd_fit *fit)
{
    const sd_fit_summary *totals = sd_fit_summarize(fit);
    json_field("fits", json_boolean(sd_fit_count(fit) == 0));
    misfits_as_json("missing", fit, SD_MISFIT_MISSING);
    misfits_as_json("unexpected", fit, SD_MISFIT_UNEXPECTED);
    misfits_as_json("mismatched", fit, SD_MISFIT_MISMATCHED);
    json_field("needed", json_pack("{s:o, s:o}", "tensors", json_count(totals->needed_tensors),
                                   "parameters", json_count(totals->needed_elements)));
    json_field("loaded", json_pack("{s:o, s:o}", "tensors", json_count(totals->loaded_tensors),
                                   "parameters", json_count(totals->loaded_elements)));
    json_field("flat_parameters", json_count(totals->flat_parameters));
    json_field("selection", json_text(totals->selection));
    json_field("tied", json_count(totals->tied));
    json_field("partial", json_count(totals->partial));
    json_field("hidden_weights", json_count(totals->not_checked));
}

static const char *rule_text(const sd_rule *rule)
{
    if (rule->kind == SD_RULE_REPLACE)
        return formatted("--rule %s %s", shell_word(rule->pattern), shell_word(rule->replacement));
    return formatted("--%s %s", rule->kind == SD_RULE_KEEP ? "keep" : "drop",
                     shell_word(rule->pattern));
}

void command_add_rules(command *line, const sd_rules *rules)
{
    for (size_t i = 0; i < sd_rules_count(rules); i++)
        command_join(line, &(command){(char *)rule_text(sd_rules_at(rules, i)), 0});
}

void print_rules(const sd_rules *rules, size_t most)
{
    size_t count = sd_rules_count(rules);
    for (size_t i = 0; i < count && i < most; i++)
        printf("  %s\n", rule_text(sd_rules_at(rules, i)));
    if (count > most)
        printf("  ... and %s more\n", count_text(count - most));
}

json_t *rules_as_json(const sd_rules *rules)
{
    json_t *list = must(json_array());
    for (size_t i = 0; i < sd_rules_count(rules); i++) {
        const sd_rule *rule = sd_rules_at(rules, i);
        json_append(list, rule->kind == SD_RULE_REPLACE
                              ? json_pack("{s:o, s:o}", "pattern", json_text(rule->pattern),
                                          "replacement", json_text(rule->replacement))
                              : json_pack("{s:o}", rule->kind == SD_RULE_KEEP ? "keep" : "drop",
                                          json_text(rule->pattern)));
    }
    return list;
}

void report_readings(const sd_readings *readings, const char *start, const char *end)
{
    uint64_t total = sd_readings_total(readings);
    if (cli.json) {
        json_field("reading_count", json_count(total));
        json_list("readings");
    }
    for (size_t i = 0; i < sd_readings_count(readings); i++) {
        const sd_rules *rules = sd_readings_at(readings, i);
        command line = {0};
        command_add_rules(&line, rules);
        const char *options = line.text ? line.text : "";
        char *whole = start ? must(strdup(formatted("%s %s %s", start, options, end))) : NULL;
        if (cli.json) {
            json_item(json_pack("{s:o, s:o}", "rules", rules_as_json(rules), "command",
                                json_text(whole)));
        } else if (!cli.quiet) {
            printf("Reading %zu of %s:\n", i + 1, count_text(total));
            print_rules(rules, whole ? MOST_GROUPS : SIZE_MAX);
            if (whole)
                printf("To choose it:\n  %s\n", whole);
        }
        free(whole);
        free(line.text);
    }
    if (prints_text() && total > sd_readings_count(readings))
        printf("... and %s more, which are not shown.\n",
               count_text(total - sd_readings_count(readings)));
}

void report_remarks(const sd_readings *readings, const char *input)
{
    static const char *const kinds[] = {
        [SD_REMARK_TRANSPOSED] = "transposed", [SD_REMARK_FUSED] = "fused",
        [SD_REMARK_SPLIT] = "split",           [SD_REMARK_TIED] = "tied",
        [SD_REMARK_CHOICE] = "choice",         [SD_REMARK_ROTARY] = "rotary",
        [SD_REMARK_REORDERED] = "reordered",   [SD_REMARK_RENUMBERED] = "renumbered"};
    bool needs_recipe = false;
    size_t shown = 0;
    if (cli.json)
        json_list("remarks");
    const sd_remark *remark;
    for (size_t i = 0; (remark = sd_readings_remark(readings, i)); i++) {
        needs_recipe |= remark->kind <= SD_REMARK_SPLIT;
        if (cli.json)
            json_item(json_pack("{s:s, s:o}", "kind", kinds[remark->kind], "text",
                                json_text(remark->text)));
        if (remark->kind >= SD_REMARK_ROTARY)
            warning(input, "%s", remark->text);
        else if (prints_text() && shown++ < MOST_GROUPS)
            printf("%s  %s\n", shown == 1 ? "\nBeyond the names:\n" : "", remark->text);
    }
    if (shown > MOST_GROUPS)
        printf("  ... and %s more\n", count_text(shown - MOST_GROUPS));
    if (needs_recipe && prints_text())
        printf("No rename changes a tensor. sd-rename --draft writes a recipe that does.\n");
}
