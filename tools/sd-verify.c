#include "common/members.h"
#include "common/messages.h"
#include "common/terminal.h"
#include "common/text.h"
#include "reports/omissions.h"
#include "reports/verdict.h"

static bool check_finite;

static const cli_option options[] = {
    {0, "finite", NULL, "also look for NaN and infinity", .flag = &check_finite},
    {0},
};

static const cli_tool tool = {
    .name = "sd-verify",
    .usage = "IN... [OPTIONS]",
    .summary = "Checks a checkpoint's structure and every checksum, and names damaged tensors. It "
               "also says whether plain torch.load opens the file on a machine without a GPU, and "
               "if not, which command makes one that it does. It checks every checkpoint in a "
               "folder, an archive or a file of several saves.",
    .options = {options, input_options},
    .examples = "  sd-verify ckpt.pt\n"
                "  sd-verify --finite checkpoints/*.pt\n"
                "  sd-verify checkpoint-500/\n",
    .fewest_inputs = 1,
    .most_inputs = SIZE_MAX,
};

/* One input's fields make up the document; those of several are items of a list. */
static void add_to_json(json_t *verdict)
{
    if (cli.input_count > 1) {
        json_item(verdict);
        return;
    }
    for (void *at = json_object_iter(verdict); at; at = json_object_iter_next(verdict, at)) {
        json_t *value = json_object_iter_value(at);
        if (!json_is_array(value)) {
            json_field(json_object_iter_key(at), json_incref(value));
            continue;
        }
        json_list(json_object_iter_key(at));
        for (size_t i = 0; i < json_array_size(value); i++)
            json_item(json_incref(json_array_get(value, i)));
    }
    json_decref(verdict);
}

/* All that was found in one input. */
typedef struct findings {
    const char *input;
    sd_contents *contents; /* NULL for a pipe, or if a member was chosen */
    int worst;
    size_t checked;  /* checkpoints that got a verdict */
    size_t failed;   /* members that are not sound, or could not be read */
    json_t *usual;   /* the verdict on the checkpoint that opens without --member */
    json_t *members; /* the verdicts on all */
    omissions not_checked;
} findings;

static json_t *failure_as_json(const char *file, const sd_error *err)
{
    return json_pack("{s:o, s:b, s:{s:o, s:o}}", "file", json_text(file), "ok", false, "error",
                     "message", json_text(err->message), "advice", json_text(advice_for(err)));
}

static void record(findings *f, const sd_member *member, json_t *verdict, int status)
{
    f->worst = status > f->worst ? status : f->worst;
    f->failed += status != EXIT_YES;
    if (verdict && member->is_usual)
        f->usual = must(json_deep_copy(verdict));
    if (verdict) {
        json_set(verdict, "member", json_text(member->name));
        json_append(f->members, verdict);
    }
}

static void add_not_checked(findings *f, const sd_member *member, const sd_diagnosis *diagnosis,
                            bool is_alone)
{
    for (size_t i = 0; sd_diagnosis_not_checked(diagnosis, i); i++) {
        sd_omission omission = *sd_diagnosis_not_checked(diagnosis, i);
        if (is_listed(f->contents, member, &omission))
            continue;
        if (!is_alone)
            omission.reason = formatted("%s; in '%s'", omission.reason, escaped(member->name));
        omissions_add(&f->not_checked, &omission);
    }
}

/* The usual checkpoint is opened as any other tool would open it, and the others by their file. */
static void verify_checkpoint(findings *f, const sd_member *member, bool is_alone)
{
    const char *file = member->is_usual ? f->input : member->file;
    const char *given = cli.open.member;
    if (!member->is_usual)
        cli.open.member = member->name_in_file;
    sd_diagnosis *diagnosis;
    sd_error err;
    sd_status status = diagnose(&diagnosis, file, check_finite, &err);
    if (status == SD_ERR_UNSUPPORTED && !member->is_usual) {
        omissions_add_file(&f->not_checked, member->name, err.message);
    } else if (status != SD_OK) {
        record(f, member, cli.json ? failure_as_json(file, &err) : NULL, EXIT_TROUBLE);
        if (is_alone)
            report_error(&err);
        else
            report_member_error(member->name, &err, false);
    } else {
        size_t of_others = is_alone ? 0 : omissions_count(&f->not_checked);
        add_not_checked(f, member, diagnosis, is_alone);
        if (!is_alone && prints_text())
            print_member_heading(member->name, f->checked + f->failed == 0);
        if (prints_text())
            print_verdict(diagnosis, file, check_finite,
                          omissions_count(&f->not_checked) - of_others);
        else if (!cli.json)
            warn_of_verdict(diagnosis, member_label(file));
        warn_of_remarks(diagnosis, file);
        record(f, member, cli.json ? verdict_as_json(diagnosis, file) : NULL,
               sd_diagnosis_summarize(diagnosis)->sound ? EXIT_YES : EXIT_NO);
        f->checked++;
    }
    sd_diagnosis_free(diagnosis);
    cli.open.member = given;
}

static void verify_other(findings *f, size_t index)
{
    const sd_member *member = sd_contents_at(f->contents, index);
    sd_error err;
    if (is_ok(sd_contents_check(f->contents, index, &err)))
        return;
    if (sd_error_cause(&err) != SD_CAUSE_DAMAGED) {
        record(f, member, cli.json ? failure_as_json(member->file, &err) : NULL, EXIT_TROUBLE);
        report_member_error(member->name, &err, false);
        return;
    }
    static const char reason[] = "it does not match its checksum";
    if (prints_text()) {
        print_member_heading(member->name, false);
        printf("%s: %sdamaged%s: %s\n", escaped(member->file), paint(stdout, RED),
               paint(stdout, PLAIN), reason);
    } else if (!cli.json) {
        warning(f->input, "its member '%s' is damaged", escaped(member->name));
    }
    record(f, member,
           json_pack("{s:o, s:b, s:[{s:[], s:s, s:s}]}", "file", json_text(member->file), "ok",
                     false, "damaged", "path", "kind", "lost", "reason", reason),
           EXIT_NO);
}

/* A selection is a part of the usual checkpoint, so it leaves the others out. */
static void verify_members(findings *f)
{
    const sd_contents *contents = f->contents;
    const sd_member *usual = usual_member(contents);
    bool only_usual = cli.selection && cli.selection[0];
    bool is_alone = only_usual || count_checkpoints(contents) <= (usual != NULL);
    for (size_t i = 0; i < sd_contents_count(contents); i++) {
        const sd_member *member = sd_contents_at(contents, i);
        if (member->what ? !member->has_checksum : member != usual && only_usual)
            omissions_add_file(&f->not_checked, member->name,
                               member->what ? member->what : "another checkpoint");
    }
    if (usual || is_alone)
        verify_checkpoint(f, usual ? usual : &(sd_member){"1", .is_usual = true}, is_alone);
    for (size_t i = 0; i < sd_contents_count(contents) && (!is_alone || f->checked); i++) {
        const sd_member *member = sd_contents_at(contents, i);
        if (member->what && member->has_checksum)
            verify_other(f, i);
        else if (!member->what && member != usual && !only_usual)
            verify_checkpoint(f, member, false);
    }
    if (f->checked == 0 && f->worst == EXIT_YES) {
        f->worst = EXIT_TROUBLE;
        warning(f->input, "none of its checkpoints is of a kind that can be checked");
    }
    if (prints_text() && !is_alone)
        printf("\n%s: %s\n", escaped(f->input),
               qualified(f->failed ? formatted("%s did not pass", counted(f->failed, "member"))
                                   : formatted("no damage found in %s",
                                               counted(f->checked, "checkpoint")),
                         omissions_count(&f->not_checked)));
}

static json_int_t sum_of(const json_t *verdicts, const char *field)
{
    json_int_t sum = 0;
    for (size_t i = 0; i < json_array_size(verdicts); i++)
        sum += json_integer_value(json_object_get(json_array_get(verdicts, i), field));
    return sum;
}

/* The usual checkpoint's verdict, or totals if there is none. "ok" covers all members. */
static json_t *findings_as_json(const findings *f)
{
    json_t *verdict =
        f->usual ? json_incref(f->usual)
                 : must(json_pack("{s:o, s:n, s:b, s:[], s:[], s:I, s:I, s:n, s:n}", "file",
                                  json_text(f->input), "format", "ok", false, "damaged", "remarks",
                                  "storages", sum_of(f->members, "storages"), "unchecked",
                                  sum_of(f->members, "unchecked"), "torch_load", "command"));
    json_set(verdict, "ok", json_boolean(f->worst == EXIT_YES));
    json_set(verdict, "members", json_incref(f->members));
    json_set(verdict, "not_checked", omissions_as_json(&f->not_checked));
    return verdict;
}

static int verify(const char *input)
{
    findings f = {input, .members = must(json_array())};
    sd_error err;
    sd_status status = list_members(&f.contents, input, &err);
    if (status != SD_OK) {
        record(&f, &(sd_member){"1", .is_usual = true}, failure_as_json(input, &err), EXIT_TROUBLE);
        report_error(&err);
    } else if (f.contents) {
        verify_members(&f);
    } else {
        const char *name = cli.open.member ? cli.open.member : "1";
        verify_checkpoint(&f, &(sd_member){name, .is_usual = true}, true);
    }
    if (prints_text() && f.checked > 0)
        print_omissions(&f.not_checked, "Not checked:");
    /* The error of a lone input is the whole document. */
    bool has_document = cli.input_count == 1 && json_started();
    if (cli.json && !has_document)
        add_to_json(findings_as_json(&f));
    if (cli.json && !has_document && cli.input_count == 1)
        json_finish();
    omissions_free(&f.not_checked);
    json_decref(f.members);
    json_decref(f.usual);
    sd_contents_free(f.contents);
    return f.worst;
}

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    bool several = cli.input_count > 1;
    int worst = EXIT_YES;
    if (cli.json && several)
        json_list("files");
    for (size_t i = 0; i < cli.input_count; i++) {
        int status = verify(cli.inputs[i]);
        worst = status > worst ? status : worst;
    }
    if (cli.json && several) {
        json_field("ok", json_boolean(worst == EXIT_YES));
        json_finish();
    }
    return cli_finish(worst);
}
