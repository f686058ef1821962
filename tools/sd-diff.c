#include "common/json.h"
#include "common/members.h"
#include "common/messages.h"
#include "common/page.h"
#include "common/progress.h"
#include "common/text.h"
#include "os/os.h"
#include "reports/census.h"
#include "reports/diff.h"
#include "reports/member_diffs.h"
#include "reports/omissions.h"

#include <math.h>
#include <string.h>

static sd_diff_options how = {
    .struct_size = sizeof how, .rtol = NAN, .atol = NAN, .rank_by_distance = true};
static cli_list ignored;
static uint64_t limit = UINT64_MAX; /* not given */
static omissions not_checked;

static const cli_option options[] = {
    {0, "rtol", "X", "let numbers differ by X times B's value", .real = &how.rtol},
    {0, "atol", "X", "let numbers differ by X; the two add up, as in torch.allclose",
     .real = &how.atol},
    {0, "across-dtypes", NULL, "compare floating-point tensors of different dtypes by value",
     .flag = &how.across_dtypes},
    {0, "select-b", "PATH", "compare this part of B; --select is then of A alone",
     .text = &how.selection_b},
    {0, "ignore-prefix", NULL, "let keys differ by wrappers such as module.",
     .flag = &how.ignore_prefix},
    {0, "ignore", "GLOB", "leave out the keys or paths that match; may be repeated",
     .list = &ignored},
    {0, "replicas", NULL, "let BatchNorm's running statistics differ, as they do between DDP ranks",
     .flag = &how.replicas},
    {0, "limit", "N", "show N differences (default 40, or 10 with many inputs; 0 for all)",
     .number = &limit},
    {0},
};

static const cli_tool tool = {
    .name = "sd-diff",
    .usage = "A B [C...] [OPTIONS]",
    .summary =
        "Compares checkpoints: tensors bit for bit, and other values too. Formats, devices, "
        "strides and the order of keys do not count. With three or more inputs it finds those that "
        "disagree with the majority. An input may be a listing from sd-load --json --hash. Of two "
        "folders or archives, it compares all checkpoints that have one name in both.",
    .options = {options, page_options, input_options},
    .examples = "  sd-diff rank0.pt rank1.pt --replicas\n"
                "  sd-diff before.pt after.pt --ignore-prefix --ignore optimizer\n"
                "  sd-diff tuned/ base/ --html changes.html\n"
                "  sd-diff ckpt.pt ckpt.pt --select ema --select-b model\n"
                "  sd-diff gpu.pt cpu.pt --rtol 1e-5 --atol 1e-8 --json\n"
                "  sd-diff rank{0..511}.json --replicas\n",
    .fewest_inputs = 2,
    .most_inputs = SIZE_MAX,
};

static bool is_bare_state_dict(const sd_checkpoint *checkpoint)
{
    sd_listing *listing;
    bool bare = is_ok(sd_listing_new(&listing, checkpoint, NULL, NULL)) &&
                sd_listing_at(listing, 0)->is_state_dict;
    sd_listing_free(listing);
    return bare;
}

static void note_whole_selected(const char *file)
{
    note(file, "it is a bare state dict, so the whole of it stands for '%s'",
         escaped(cli.selection));
}

static bool has_selection(const sd_checkpoint *checkpoint)
{
    const sd_value *value;
    return sd_checkpoint_select(checkpoint, cli.selection, &value, NULL) == SD_OK;
}

/* People compare a training checkpoint's "state_dict" with a file that holds only that. */
static void choose_selections(sd_checkpoint *const inputs[2])
{
    const char **selections[] = {&how.selection_a, &how.selection_b};
    bool found[2];
    how.selection_a = cli.selection;
    if (how.selection_b)
        return;
    for (size_t i = 0; i < 2; i++) {
        *selections[i] = cli.selection;
        found[i] = has_selection(inputs[i]);
    }
    size_t lacking = found[0];
    if (found[0] != found[1] && is_bare_state_dict(inputs[lacking])) {
        *selections[lacking] = NULL;
        note_whole_selected(cli.inputs[lacking]);
    }
}

static void finish_report(void)
{
    if (cli.json) {
        json_omissions("not_checked", &not_checked);
        json_finish();
    } else if (!cli.quiet) {
        print_omissions(&not_checked, "Not checked:");
    }
}

static void report(const sd_diff *diff)
{
    progress_clear();
    warn_of_damaged_sides(diff, cli.inputs[0], cli.inputs[1]);
    if (cli.json)
        diff_as_json(diff, omissions_count(&not_checked));
    else if (!cli.quiet)
        print_diff(diff, cli.inputs[0], cli.inputs[1], limit, omissions_count(&not_checked));
    finish_report();
    if (sd_diff_summarize(diff)->verdict == SD_VERDICT_NO_TENSOR_IN_COMMON)
        note(NULL, "if one file keeps its model under a key, name that key with --select, and B's "
                   "with --select-b");
}

static bool is_single_save(const sd_error *err)
{
    return sd_error_cause(err) == SD_CAUSE_NO_SUCH_MEMBER && sd_error_candidate_count(err) == 1 &&
           sd_error_candidate(err, 0) && strcmp(sd_error_candidate(err, 0), "1") == 0;
}

/* People compare a member of an archive with a file that holds only that. */
static sd_status open_two(sd_checkpoint *inputs[2], sd_error *err)
{
    sd_status status = cli_open(&inputs[0], cli.inputs[0], err);
    sd_error second;
    if ((status == SD_OK || is_single_save(err)) &&
        cli_open(&inputs[1], cli.inputs[1], &second) != SD_OK) {
        *err = second;
        status = second.status;
    }
    size_t lacking = inputs[0] != NULL;
    if (status == SD_OK || !inputs[!lacking] || !is_single_save(err) ||
        !can_be_reread(cli.inputs[lacking]))
        return status;
    note(cli.inputs[lacking], "it has no members, so the whole of it stands for '%s'",
         escaped(cli.open.member));
    return open_member(&inputs[lacking], cli.inputs[lacking], NULL, err);
}

/* An ordinary file is spared the search for members, and so is a selection, which is of one. */
static bool may_have_members(sd_checkpoint *const inputs[2], sd_status status)
{
    if ((cli.selection && cli.selection[0]) || how.selection_b)
        return false;
    if (status != SD_OK)
        return status == SD_ERR_AMBIGUOUS || status == SD_ERR_CONFLICT;
    for (size_t side = 0; side < 2; side++) {
        const sd_omission *unread;
        for (size_t i = 0; (unread = sd_checkpoint_unread(inputs[side], i)); i++) {
            if (unread->has_weights)
                return true;
        }
    }
    return false;
}

static int compare_usual(sd_checkpoint *const inputs[2])
{
    sd_diff *diff;
    sd_error err;
    choose_selections(inputs);
    how.work = progress_start("Comparing");
    if (sd_diff_new(&diff, inputs[0], inputs[1], &how, &err) != SD_OK)
        return report_error(&err);
    for (size_t side = 0; side < 2; side++)
        omissions_add_unread(&not_checked, inputs[side], side ? "B" : "A");
    omissions_add_diff(&not_checked, diff);
    page_content page = {.diff = diff,
                         .summary = diff_verdict_text(diff, omissions_count(&not_checked)),
                         .not_checked = &not_checked};
    int result = save_page(page, &err) != SD_OK ? report_error(&err)
                 : sd_diff_count(diff)          ? EXIT_NO
                                                : EXIT_YES;
    if (result != EXIT_TROUBLE)
        report(diff);
    sd_diff_free(diff);
    return result;
}

static int compare_two(void)
{
    sd_checkpoint *inputs[2] = {NULL, NULL};
    member_pairs pairs = {0};
    sd_error err;
    sd_status status = open_two(inputs, &err);
    if (may_have_members(inputs, status) && pair_members(&pairs, cli.inputs, &err) != SD_OK)
        status = err.status;
    int result;
    if (pairs.count > (status == SD_OK)) {
        result = compare_members(&pairs, &how, limit, &not_checked);
        if (result != EXIT_TROUBLE || !cli.json)
            finish_report();
    } else {
        result = status == SD_OK ? compare_usual(inputs) : report_error(&err);
    }
    member_pairs_free(&pairs);
    sd_checkpoint_free(inputs[0]);
    sd_checkpoint_free(inputs[1]);
    return result;
}

/* The inputs are read in turn, under one progress bar that goes by their files' sizes. */
typedef struct reading {
    const sd_work_options *bar;
    uint64_t total;
    uint64_t done;
    uint64_t current;
    bool selection_exists; /* in some input */
} reading;

static bool advance(void *context, uint64_t done, uint64_t total)
{
    const reading *r = context;
    double part = done < total ? (double)done / (double)total : 1;
    return r->bar->progress(r->bar->context, r->done + (uint64_t)(part * (double)r->current),
                            r->total);
}

/* Looks ahead, so that a mistyped selection is not taken for the whole of every input. Looking into
 * a pipe would use it up. */
static bool selection_exists(reading *r, size_t next)
{
    for (; next < cli.input_count && !r->selection_exists; next++) {
        sd_checkpoint *other = NULL;
        r->selection_exists =
            can_be_reread(cli.inputs[next]) &&
            sd_checkpoint_open(&other, cli.inputs[next], &cli.open, NULL) == SD_OK &&
            has_selection(other);
        sd_checkpoint_free(other);
    }
    return r->selection_exists;
}

static sd_status take_fingerprint(sd_fingerprint **out, reading *r, size_t index, sd_error *err)
{
    sd_checkpoint *checkpoint;
    sd_status status = cli_open(&checkpoint, cli.inputs[index], err);
    if (status != SD_OK)
        return status;
    sd_work_options work = {sizeof work, r->bar->threads, advance, r};
    sd_diff_options own = how;
    own.work = &work;
    own.selection_a = cli.selection;
    if (has_selection(checkpoint)) {
        r->selection_exists = true;
    } else if (is_bare_state_dict(checkpoint) && selection_exists(r, index + 1)) {
        own.selection_a = NULL;
        note_whole_selected(cli.inputs[index]);
    }
    omissions_add_unread(&not_checked, checkpoint, cli.inputs[index]);
    status = sd_fingerprint_new(out, checkpoint, &own, err);
    sd_checkpoint_free(checkpoint);
    return status;
}

static sd_status add_inputs(sd_census *census, sd_error *err)
{
    reading r = {.bar = progress_start("Hashing")};
    for (size_t i = 0; i < cli.input_count; i++)
        r.total += 1 + file_size(cli.inputs[i]);
    sd_status status = SD_OK;
    for (size_t i = 0; i < cli.input_count && status == SD_OK; i++) {
        sd_fingerprint *fingerprint = NULL;
        r.current = 1 + file_size(cli.inputs[i]);
        status = take_fingerprint(&fingerprint, &r, i, err);
        if (status == SD_OK) {
            size_t size;
            const void *bytes = sd_fingerprint_data(fingerprint, &size);
            status = sd_census_add(census, bytes, size, err);
            advance(&r, 1, 1);
        }
        sd_fingerprint_free(fingerprint);
        r.done += r.current;
    }
    return status;
}

/* A shell's * puts rank10 before rank2, and then an input's number is not its rank. */
static void note_order(void)
{
    static const char DIGITS[] = "0123456789";
    size_t jump = 0;
    for (size_t i = 1; i < cli.input_count && !jump; i++) {
        const char *before = cli.inputs[i - 1];
        size_t same = 0;
        while (before[same] && before[same] == cli.inputs[i][same])
            same++;
        if (strlen(before) > strlen(cli.inputs[i]) &&
            strspn(before + same, DIGITS) > strspn(cli.inputs[i] + same, DIGITS) &&
            strcspn(before, DIGITS) == strcspn(cli.inputs[i], DIGITS) &&
            same >= strcspn(before, DIGITS))
            jump = i;
    }
    if (jump)
        note(NULL,
             "inputs are numbered as given, with %s before %s; {0..N} in place of * keeps ranks in "
             "order",
             escaped(cli.inputs[jump - 1]), escaped(cli.inputs[jump]));
}

static int compare_many(void)
{
    const char *const *names = (const char *const *)cli.inputs;
    sd_census *census;
    sd_error err;
    sd_status status = sd_census_new(&census, &err);
    if (status == SD_OK)
        status = add_inputs(census, &err);
    if (status == SD_OK)
        status = sd_census_finish(census, &err);
    progress_clear();
    if (status == SD_OK) {
        omissions_add_census(&not_checked, census);
        const char *summary = census_verdict_text(census, omissions_count(&not_checked));
        status = save_page(
            (page_content){.census = census, .summary = summary, .not_checked = &not_checked},
            &err);
    }
    if (status == SD_OK) {
        if (cli.json)
            census_as_json(census, names, omissions_count(&not_checked));
        else if (!cli.quiet)
            print_census(census, names, limit, omissions_count(&not_checked));
        finish_report();
    }
    int result = status != SD_OK           ? report_error(&err)
                 : sd_census_count(census) ? EXIT_NO
                                           : EXIT_YES;
    if (result == EXIT_NO)
        note_order();
    sd_census_free(census);
    return result;
}

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    if (how.selection_b && cli.input_count > 2)
        cli_usage_error("--select-b is for two inputs");
    check_page_path();
    how.tolerate = !isnan(how.rtol) || !isnan(how.atol);
    how.rtol = isnan(how.rtol) ? 0 : how.rtol;
    how.atol = isnan(how.atol) ? 0 : how.atol;
    how.ignore = ignored.items;
    how.ignore_count = ignored.count;
    if (limit == UINT64_MAX)
        limit = cli.input_count == 2 ? 40 : 10;
    int result = cli.input_count == 2 ? compare_two() : compare_many();
    omissions_free(&not_checked);
    return cli_finish(result);
}
