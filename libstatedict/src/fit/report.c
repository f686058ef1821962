#include "base/key_groups.h"
#include "fit/fit.h"

#include <stdio.h>

enum { COLUMNS = 80 };

typedef struct number_text {
    char text[32];
} number_text;

static number_text with_commas(uint64_t number)
{
    char reversed[sizeof(number_text)];
    size_t size = 0;
    for (int digits = 0; digits == 0 || number > 0; digits++, number /= 10) {
        if (digits > 0 && digits % 3 == 0)
            reversed[size++] = ',';
        reversed[size++] = (char)('0' + number % 10);
    }
    number_text result = {{0}};
    for (size_t i = 0; i < size; i++)
        result.text[i] = reversed[size - 1 - i];
    return result;
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static bool say_group(sd_buffer *report, const sd_key_group *group, sd_arena *arena)
{
    const char *name = sd_arena_escaped(arena, group->name);
    if (!name)
        return false;
    sd_buffer_printf(report, "  ");
    sd_buffer_add(report, name, strlen(name));
    if (group->remark[0])
        sd_buffer_printf(report, "%s%s",
                         strlen(name) + strlen(group->remark) + 3 <= COLUMNS ? " " : "\n    ",
                         group->remark);
    sd_buffer_printf(report, "\n");
    return true;
}

static bool say_misfits(sd_fit *fit, sd_misfit_kind kind, const char *title, size_t most_groups)
{
    sd_key_groups groups = {0};
    sd_arena arena = {0};
    bool ok = true;
    for (size_t i = 0; i < fit->misfits.count && ok; i++) {
        const sd_misfit *m = &fit->misfits.items[i];
        ok = m->kind != kind ||
             sd_key_groups_add(&groups, (sd_text){m->key, m->key_size}, m->reason);
    }
    uint64_t left = groups.count;
    if (left > 0)
        sd_buffer_printf(&fit->report, "%s (%s key%s):\n", title, with_commas(left).text,
                         plural(left));
    ok = ok && sd_key_groups_fold(&groups, &arena);
    for (size_t i = 0; i < groups.count && (most_groups == 0 || i < most_groups) && ok; i++) {
        ok = say_group(&fit->report, &groups.items[i], &arena);
        left -= groups.items[i].keys;
    }
    if (left > 0)
        sd_buffer_printf(&fit->report, "  ... and %s more key%s\n", with_commas(left).text,
                         plural(left));
    free(groups.items);
    sd_arena_free(&arena);
    return ok;
}

static void say_totals(sd_fit *fit)
{
    const sd_fit_summary *t = &fit->totals;
    bool fits = fit->misfits.count == 0;
    if (t->mismatched > 0)
        sd_buffer_printf(&fit->report,
                         "Even strict=False raises an error on mismatched keys. Without them,\n");
    sd_buffer_printf(&fit->report, "%s %s of %s tensor%s",
                     fits ? "It loads" : "strict=False would load",
                     with_commas(t->loaded_tensors).text, with_commas(t->needed_tensors).text,
                     plural(t->needed_tensors));
    sd_buffer_printf(&fit->report, "%s%s of %s parameter%s",
                     t->needed_elements < 1000000 ? ", " : ",\n",
                     with_commas(t->loaded_elements).text, with_commas(t->needed_elements).text,
                     plural(t->needed_elements));
    if (t->loaded_tensors == 0 && t->needed_tensors > 0)
        sd_buffer_printf(&fit->report, ":\nthe model would keep its initial weights");
    else if (!fits && t->loaded_tensors + fit->untracked < t->needed_tensors)
        sd_buffer_printf(&fit->report, ":\nthe rest would keep their initial values");
    sd_buffer_printf(&fit->report, ".\n");
    if (fits && fit->untracked > 0)
        sd_buffer_printf(&fit->report, "PyTorch does without %s absent num_batches_tracked.\n",
                         with_commas(fit->untracked).text);
    if (t->flat_parameters > 0)
        sd_buffer_printf(
            &fit->report,
            "It holds FSDP flat parameters, which no rename can fix: each joins many tensors,\n"
            "or one rank's share of them. Save it again with StateDictType.FULL_STATE_DICT.\n");
}

static void say_remarks(sd_fit *fit)
{
    const sd_fit_summary *t = &fit->totals;
    sd_buffer *report = &fit->report;
    if (t->tied > 0)
        sd_buffer_printf(report, "That counts %s missing key%s tied to a key that loads.\n",
                         with_commas(t->tied).text, plural(t->tied));
    if (t->partial > 0)
        sd_buffer_printf(report, "It is one rank's part of a model, which no rename can fix. The "
                                 "values are\nspread over the files of all ranks.\n");
    if (t->subclasses > 0)
        sd_buffer_printf(
            report, "%s key%s a tensor subclass on one side only, which may need assign=True.\n",
            with_commas(t->subclasses).text, t->subclasses == 1 ? " is" : "s are");
    if (t->not_checked > 0)
        sd_buffer_printf(report,
                         "Not checked: %s packed or frozen weight%s outside the state dict.\n",
                         with_commas(t->not_checked).text, plural(t->not_checked));
    if (!t->selection[0])
        return;
    sd_buffer_printf(report, "The weights lie under '");
    sd_buffer_add(report, t->selection, strlen(t->selection));
    sd_buffer_printf(report, t->needs_extraction
                                 ? "', but not as one flat dict.\n"
                                 : "'. Give load_state_dict() that, not the whole file.\n");
}

sd_status sd_fit_report(sd_fit *fit, size_t most_groups, const char **text, sd_error *err)
{
    sd_buffer_free(&fit->report);
    fit->report = (sd_buffer){0};
    bool ok = say_misfits(fit, SD_MISFIT_MISSING, "Missing", most_groups) &&
              say_misfits(fit, SD_MISFIT_UNEXPECTED, "Unexpected", most_groups) &&
              say_misfits(fit, SD_MISFIT_MISMATCHED, "Mismatched", most_groups);
    say_totals(fit);
    say_remarks(fit);
    sd_buffer_add(&fit->report, "", 1);
    *text = ok && !fit->report.failed ? (const char *)fit->report.data : NULL;
    return *text ? SD_OK : sd_fail_memory(err);
}
