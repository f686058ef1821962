#include "reports/member_diffs.h"

#include "common/messages.h"
#include "common/page.h"
#include "common/progress.h"
#include "common/text.h"
#include "reports/diff.h"

#include <string.h>

typedef struct comparison {
    const char *name;
    sd_checkpoint *sides[2];
    sd_diff *diff;
} comparison;

typedef struct totals {
    size_t equal;
    size_t different;
    size_t unreadable;
    comparison shown; /* in the document's own fields: the first that differs, or else the first */
    json_t *members;
} totals;

static void comparison_free(comparison *c)
{
    sd_diff_free(c->diff);
    sd_checkpoint_free(c->sides[0]);
    sd_checkpoint_free(c->sides[1]);
}

static sd_status compare(comparison *c, const member_pair *pair, sd_diff_options how, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t side = 0; side < 2 && status == SD_OK; side++)
        status = open_member(&c->sides[side], pair->sides[side]->file,
                             pair->sides[side]->name_in_file, err);
    how.work = progress_start("Comparing");
    if (status == SD_OK)
        status = sd_diff_new(&c->diff, c->sides[0], c->sides[1], &how, err);
    progress_clear();
    return status;
}

static void add_unlisted(omissions *list, const member_pairs *pairs, const member_pair *pair,
                         const comparison *c)
{
    for (size_t side = 0; side < 2; side++) {
        const sd_member *member = pair->sides[side];
        const sd_omission *unread;
        for (size_t i = 0; (unread = sd_checkpoint_unread(c->sides[side], i)); i++) {
            if (is_listed(pairs->contents[side], member, unread))
                continue;
            sd_omission omission = *unread;
            omission.reason = formatted("%s; in '%s' of %s", unread->reason, escaped(member->name),
                                        side ? "B" : "A");
            omissions_add(list, &omission);
        }
    }
    for (size_t i = 0; sd_diff_not_checked(c->diff, i); i++) {
        sd_omission omission = *sd_diff_not_checked(c->diff, i);
        omission.reason = formatted("%s; in '%s'", omission.reason, escaped(c->name));
        omissions_add(list, &omission);
    }
}

static void add_unpaired(omissions *list, const member_pairs *pairs)
{
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < sd_contents_count(pairs->contents[side]); i++) {
            const sd_member *member = sd_contents_at(pairs->contents[side], i);
            if (!pairs->paired[side][i])
                omissions_add_file(list, member->name,
                                   member->what ? member->what
                                   : side       ? "a checkpoint that only B has"
                                                : "a checkpoint that only A has");
        }
    }
}

/* Takes over the comparison. */
static void report_pair(totals *t, comparison *c, const member_pair *pair, uint64_t limit,
                        size_t not_checked)
{
    bool equal = sd_diff_count(c->diff) == 0;
    warn_of_damaged_sides(c->diff, pair->sides[0]->file, pair->sides[1]->file);
    if (prints_text()) {
        print_member_heading(c->name, t->equal + t->different == 0);
        print_diff(c->diff, pair->sides[0]->file, pair->sides[1]->file, limit, not_checked);
    }
    json_append(t->members,
                json_pack("{s:o, s:b, s:o, s:o, s:o}", "member", json_text(c->name), "equal", equal,
                          "verdict", json_text(diff_verdict_text(c->diff, not_checked)),
                          "tensors_compared", json_count(sd_diff_summarize(c->diff)->tensors),
                          "difference_count", json_count(sd_diff_count(c->diff))));
    bool replaces = !t->shown.diff || (!equal && t->different == 0);
    comparison_free(replaces ? &t->shown : c);
    if (replaces)
        t->shown = *c;
    t->equal += equal;
    t->different += !equal;
}

static void print_totals(const totals *t, size_t not_checked)
{
    size_t count = t->equal + t->different + t->unreadable;
    printf("\n%s of %s %s equal", count_text(t->equal), counted(count, "checkpoint"),
           t->equal == 1 ? "is" : "are");
    if (t->different > 0)
        printf(", %s %s", count_text(t->different), t->different == 1 ? "differs" : "differ");
    if (t->unreadable > 0)
        printf(", %s could not be read", count_text(t->unreadable));
    puts(qualified("", not_checked));
}

static void totals_as_json(const totals *t, size_t not_checked)
{
    diff_as_json(t->shown.diff, not_checked);
    json_field("member", json_text(t->shown.name));
    json_list("members");
    for (size_t i = 0; i < json_array_size(t->members); i++)
        json_item(json_incref(json_array_get(t->members, i)));
}

/* A page has room for one comparison, and names the others. */
static sd_status save_page_of_shown(const totals *t, const omissions *not_checked, sd_error *err)
{
    omissions rest = {json_deep_copy(not_checked->items), json_deep_copy(not_checked->texts)};
    for (size_t i = 0; i < json_array_size(t->members); i++) {
        const json_t *member = json_array_get(t->members, i);
        const char *name = json_string_value(json_object_get(member, "member"));
        if (strcmp(name, t->shown.name) != 0)
            omissions_add_file(&rest, name, json_string_value(json_object_get(member, "verdict")));
    }
    const char *summary =
        formatted("%s: %s", escaped(t->shown.name), diff_verdict_text(t->shown.diff, 0));
    sd_status status = save_page(
        (page_content){.diff = t->shown.diff, .summary = summary, .not_checked = &rest}, err);
    omissions_free(&rest);
    return status;
}

int compare_members(const member_pairs *pairs, const sd_diff_options *how, uint64_t limit,
                    omissions *not_checked)
{
    totals t = {.members = must(json_array())};
    sd_error err;
    for (size_t i = 0; i < pairs->count; i++) {
        const member_pair *pair = &pairs->items[i];
        comparison c = {.name = pair->sides[0]->name};
        sd_status status = compare(&c, pair, *how, &err);
        if (status == SD_OK) {
            size_t before = omissions_count(not_checked);
            add_unlisted(not_checked, pairs, pair, &c);
            report_pair(&t, &c, pair, limit, omissions_count(not_checked) - before);
            continue;
        }
        comparison_free(&c);
        /* A member of a kind that we do not read is passed over, unless it is all there is. */
        if (status == SD_ERR_UNSUPPORTED && !pair->sides[0]->is_usual &&
            (t.shown.diff || i + 1 < pairs->count)) {
            omissions_add_file(not_checked, c.name, err.message);
        } else {
            t.unreadable++;
            report_member_error(c.name, &err, true);
        }
    }
    add_unpaired(not_checked, pairs);
    bool failed = t.unreadable > 0;
    if (page_path && !failed && t.shown.name && save_page_of_shown(&t, not_checked, &err) != SD_OK)
        failed = report_error(&err);
    if (prints_text())
        print_totals(&t, omissions_count(not_checked));
    else if (cli.json && !failed)
        totals_as_json(&t, omissions_count(not_checked));
    comparison_free(&t.shown);
    json_decref(t.members);
    return failed ? EXIT_TROUBLE : t.different ? EXIT_NO : EXIT_YES;
}
