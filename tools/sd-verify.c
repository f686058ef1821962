#include "common/messages.h"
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
               "if not, which command makes one that it does.",
    .options = {options, input_options},
    .examples = "  sd-verify ckpt.pt\n"
                "  sd-verify --finite checkpoints/*.pt\n",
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

static int verify(const char *file)
{
    sd_diagnosis *diagnosis;
    sd_error err;
    if (diagnose(&diagnosis, file, check_finite, &err) != SD_OK) {
        if (cli.json && cli.input_count > 1)
            json_item(json_pack("{s:o, s:b, s:{s:o, s:o}}", "file", json_text(file), "ok", false,
                                "error", "message", json_text(err.message), "advice",
                                json_text(advice_for(&err))));
        return report_error(&err);
    }
    if (cli.json)
        add_to_json(verdict_as_json(diagnosis, file));
    else if (cli.quiet)
        warn_of_verdict(diagnosis, file);
    else
        print_verdict(diagnosis, file, check_finite);
    warn_of_remarks(diagnosis, file);
    bool sound = sd_diagnosis_summarize(diagnosis)->sound;
    sd_diagnosis_free(diagnosis);
    return sound ? EXIT_YES : EXIT_NO;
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
    if (cli.json && several)
        json_field("ok", json_boolean(worst == EXIT_YES));
    if (cli.json && (several || worst != EXIT_TROUBLE))
        json_finish();
    return cli_finish(worst);
}
