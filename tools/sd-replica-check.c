#include "common/messages.h"
#include "common/replica_options.h"
#include "reports/replicas.h"

static const cli_tool tool = {
    .name = "sd-replica-check",
    .usage = "[OPTIONS]",
    .summary = "Trains a small model on every GPU, and checks after each phase that the replicas "
               "hold what they must. It tells apart copies that do not arrive, devices that "
               "compute wrongly or hang, and replicas that miss the gradient exchange.",
    .options = {replica_options},
    .examples = "  sd-replica-check\n"
                "  sd-replica-check --stress 600\n"
                "  sd-replica-check --mode ddp --repeat 100 --weights model.pt\n"
                "  sd-replica-check --devices cpu,cpu --inject copy:1\n"
                "  sd-replica-check --devices cpu,cpu --dump run && sd-diff run/replica[01].pt\n",
};

int main(int argc, char **argv)
{
    cli_start(&tool, argc, argv);
    sd_replica_options options = replica_settings();
    sd_checkpoint *weights;
    sd_replica_report *report = NULL;
    sd_error err;
    sd_status status = open_replica_weights(&weights, &err);
    options.weights = weights;
    if (status == SD_OK)
        status = check_replicas(&report, &options, &err);
    int result = status != SD_OK                            ? report_error(&err)
                 : sd_replica_summarize(report)->faults > 0 ? EXIT_NO
                                                            : EXIT_YES;
    if (report)
        report_replicas(report, &options);
    cli.gpu_has_hung |= report && sd_replica_summarize(report)->cut_short;
    sd_replica_report_free(report);
    sd_checkpoint_free(weights);
    return cli_finish(result);
}
