#include "common/json.h"
#include "common/messages.h"
#include "common/progress.h"
#include "common/text.h"
#include "mpi/job.h"
#include "reports/census.h"
#include "reports/omissions.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static sd_diff_options how = {.struct_size = sizeof how};
static cli_list ignored;
static uint64_t limit = 10;

static const cli_option options[] = {
    {0, "ignore-prefix", NULL, "let keys differ by wrappers such as module.",
     .flag = &how.ignore_prefix},
    {0, "ignore", "GLOB", "leave out the keys or paths that match; may be repeated",
     .list = &ignored},
    {0, "replicas", NULL, "let BatchNorm's running statistics differ, as they do between DDP ranks",
     .flag = &how.replicas},
    {0, "limit", "N", "show N differences (default 10; 0 for all)", .number = &limit},
    {0},
};

static const cli_tool tool = {
    .name = "sd-mpi-diff",
    .usage = "PATTERN [OPTIONS]",
    .summary = "Compares the checkpoints of an MPI job's ranks, and finds those that disagree with "
               "the majority. Each rank reads its own file, and only hashes cross the network. In "
               "PATTERN, {rank} and {local_rank} stand for its numbers; {rank:05} pads with zeros.",
    .options = {options, input_options},
    .examples = "  srun sd-mpi-diff '/scratch/ckpt_rank{rank}.pt' --replicas\n"
                "  mpirun -n 8 sd-mpi-diff 'rank{rank:02}/last.pt' --select model --json\n",
    .fewest_inputs = 1,
    .most_inputs = 1,
};

typedef struct rank_file {
    char host[sizeof job.host];
    char path[PATH_MAX];
    size_t unread; /* how many parts of it are not in its checkpoint */
} rank_file;

static rank_file own;

/* The length of "{name}", "{name:0N}" or "{name:0Nd}" at the start of text, or else 0. */
static size_t match_field(const char *text, const char *name, int *width)
{
    *width = 0;
    if (text[0] != '{' || strncmp(text + 1, name, strlen(name)) != 0)
        return 0;
    const char *rest = text + 1 + strlen(name);
    if (rest[0] == ':' && rest[1] == '0' && rest[2] >= '1' && rest[2] <= '9') {
        *width = rest[2] - '0';
        rest += rest[3] == 'd' ? 4 : 3;
    }
    return *rest == '}' ? (size_t)(rest + 1 - text) : 0;
}

static sd_status name_own_file(sd_error *err)
{
    memcpy(own.host, job.host, sizeof own.host);
    size_t used = 0;
    for (const char *at = cli.inputs[0]; *at && used < sizeof own.path;) {
        int width;
        size_t global = match_field(at, "rank", &width);
        size_t field = global ? global : match_field(at, "local_rank", &width);
        if (field)
            used += (size_t)snprintf(own.path + used, sizeof own.path - used, "%0*d", width,
                                     global ? job.rank : job.local_rank);
        else
            own.path[used++] = *at;
        at += field ? field : 1;
    }
    if (used < sizeof own.path)
        return SD_OK;
    return refuse(err, SD_ERR_ARGUMENT, NULL, "the pattern is too long for a path", "");
}

/* A file is equal to itself, which proves nothing. */
static sd_status check_files_differ(const rank_file *files, sd_error *err)
{
    bool names_repeat = false;
    for (int i = 0; i < job.count; i++) {
        for (int j = 0; j < i; j++) {
            bool same_path = strcmp(files[i].path, files[j].path) == 0;
            if (same_path && strcmp(files[i].host, files[j].host) == 0)
                return refuse(err, SD_ERR_ARGUMENT, files[i].path,
                              formatted("ranks %d and %d would both read this one file", j, i),
                              "Put {rank} in the name, as in 'ckpt_rank{rank}.pt'.");
            names_repeat |= same_path;
        }
    }
    if (names_repeat)
        warning(NULL, "several hosts read the same path; on a shared file system that is one file");
    return SD_OK;
}

static sd_status take_fingerprint(sd_fingerprint **out, sd_error *err)
{
    how.selection_a = cli.selection;
    how.ignore = ignored.items;
    how.ignore_count = ignored.count;
    sd_checkpoint *checkpoint;
    /* A missing file ends the job before the others have spent minutes on hashing. */
    sd_status status = job_agree(cli_open(&checkpoint, own.path, err), err);
    if (status == SD_OK) {
        size_t size = 0;
        while (sd_checkpoint_unread(checkpoint, own.unread))
            own.unread++;
        how.work = progress_start("Hashing");
        status = sd_fingerprint_new(out, checkpoint, &how, err);
        if (status == SD_OK && sd_fingerprint_data(*out, &size) && size > INT_MAX)
            status = refuse(err, SD_ERR_LIMIT, own.path, "its hashes are too many to send",
                            "Narrow the comparison with --select.");
        status = job_agree(status, err);
    }
    sd_checkpoint_free(checkpoint);
    return status;
}

/* Rank 0 takes one fingerprint at a time, and goes on taking them after a failure. */
static sd_status count_votes(sd_census **out, const sd_fingerprint *fingerprint, sd_error *err)
{
    size_t own_size;
    const void *own_data = sd_fingerprint_data(fingerprint, &own_size);
    if (job.rank > 0) {
        MPI_Ssend(own_data, (int)own_size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        return SD_OK;
    }
    sd_status status = sd_census_new(out, err);
    if (status == SD_OK)
        status = sd_census_add(*out, own_data, own_size, err);
    for (int rank = 1; rank < job.count; rank++) {
        MPI_Status message;
        int size;
        MPI_Probe(rank, 0, MPI_COMM_WORLD, &message);
        MPI_Get_count(&message, MPI_BYTE, &size);
        void *data = must(malloc((size_t)size));
        MPI_Recv(data, size, MPI_BYTE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (status == SD_OK)
            status = sd_census_add(*out, data, (size_t)size, err);
        free(data);
    }
    return status == SD_OK ? sd_census_finish(*out, err) : status;
}

static void report(const sd_census *census, const rank_file *files)
{
    char **names = must(calloc((size_t)job.count, sizeof *names));
    omissions not_checked = {0};
    omissions_add_census(&not_checked, census);
    for (int i = 0; i < job.count; i++) {
        if (asprintf(&names[i], "%s:%s", files[i].host, files[i].path) < 0)
            must(NULL);
        if (files[i].unread > 0)
            omissions_add_file(&not_checked, names[i],
                               formatted("%s beside its checkpoint, which sd-verify names",
                                         counted(files[i].unread, "part")));
    }
    if (cli.json) {
        census_as_json(census, (const char *const *)names, omissions_count(&not_checked));
        json_omissions("not_checked", &not_checked);
        json_list("hosts");
        for (int i = 0; i < job.count; i++)
            json_item(json_text(files[i].host));
        json_finish();
    } else if (!cli.quiet) {
        print_census(census, (const char *const *)names, limit, omissions_count(&not_checked));
        print_omissions(&not_checked, "Not checked:");
    }
    omissions_free(&not_checked);
    for (int i = 0; i < job.count; i++)
        free(names[i]);
    free(names);
}

int main(int argc, char **argv)
{
    job_start(&tool, argc, argv, NULL);
    rank_file *files = job.rank == 0 ? must(calloc((size_t)job.count, sizeof *files)) : NULL;
    sd_fingerprint *fingerprint = NULL;
    sd_census *census = NULL;
    sd_error err;
    sd_status status = name_own_file(&err);
    MPI_Gather(&own, sizeof own, MPI_BYTE, files, sizeof own, MPI_BYTE, 0, MPI_COMM_WORLD);
    status = job_agree(status, &err);
    if (status == SD_OK)
        status = job_agree(files ? check_files_differ(files, &err) : SD_OK, &err);
    if (status == SD_OK)
        status = take_fingerprint(&fingerprint, &err);
    if (status == SD_OK) {
        MPI_Gather(&own, sizeof own, MPI_BYTE, files, sizeof own, MPI_BYTE, 0, MPI_COMM_WORLD);
        status = count_votes(&census, fingerprint, &err);
    }
    int result = status == SD_OK ? EXIT_YES : job_report_error(&err);
    if (status == SD_OK && files) {
        report(census, files);
        result = sd_census_count(census) ? EXIT_NO : EXIT_YES;
    }
    sd_census_free(census);
    sd_fingerprint_free(fingerprint);
    free(files);
    return job_finish(result);
}
