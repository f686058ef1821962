/* Diagnosis and repair, which go on past damage. What a repair writes must be sound. */
#include "fuzz.h"

#include <stdio.h>

static const sd_diagnosis_options thorough = {
    .struct_size = sizeof thorough, .open = &fuzz_limits, .work = &fuzz_work, .finite = true};

static void read_findings(const sd_diagnosis *diagnosis)
{
    char text[200];
    for (size_t i = 0; i < sd_diagnosis_count(diagnosis); i++) {
        sd_path_text(sd_diagnosis_at(diagnosis, i)->path, text, sizeof text);
        REQUIRE(sd_diagnosis_at(diagnosis, i)->reason[0]);
    }
}

static void save_and_reopen(const sd_checkpoint *repaired)
{
    sd_save_options options = {
        .struct_size = sizeof options, .format = SD_FORMAT_ZIP, .work = &fuzz_work};
    const char *path = scratch_path("out");
    if (!succeeded(sd_checkpoint_save(repaired, path, &options, &error)))
        return;
    sd_checkpoint *again;
    sd_status status = sd_checkpoint_open(&again, path, &fuzz_limits, &error);
    if (status == SD_OK)
        status = sd_checkpoint_check(again, NULL, &fuzz_work, NULL, &error);
    REQUIRE(status == SD_OK || status == SD_ERR_LIMIT);
    sd_checkpoint_free(again);
    REQUIRE(remove(path) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sd_diagnosis *diagnosis;
    if (!succeeded(
            sd_diagnosis_new(&diagnosis, write_scratch("in", data, size), &thorough, &error)))
        return 0;
    read_findings(diagnosis);
    sd_repair_options options = {.struct_size = sizeof options, .keep_doubtful = size % 2};
    sd_checkpoint *repaired;
    if (succeeded(sd_diagnosis_repair(&repaired, diagnosis, &options, &error))) {
        read_findings(diagnosis);
        save_and_reopen(repaired);
    }
    sd_diagnosis_free(diagnosis);
    sd_checkpoint_free(repaired);
    return 0;
}
