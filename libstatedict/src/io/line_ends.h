/* git and transfers in text mode change the line ends of what they take for text: CR LF becomes LF,
 * or LF becomes CR LF. In binary data about one byte in 256 is an LF, and one LF in 256 has a CR
 * before it, so either change shows in how often the two meet. */
#ifndef SD_IO_LINE_ENDS_H
#define SD_IO_LINE_ENDS_H

#include "io/source.h"

typedef enum sd_evidence {
    SD_EVIDENCE_NONE,
    SD_EVIDENCE_POSSIBLE, /* the file is as a conversion would leave it, but may be so by chance */
    SD_EVIDENCE_LIKELY,
    SD_EVIDENCE_CERTAIN,
} sd_evidence;

typedef struct sd_conversion {
    sd_evidence evidence;
    bool added_returns; /* otherwise it removed them */
} sd_conversion;

/* Whether converted line ends explain why the source does not have the size that it was saved with.
 * It stops reading at the first bytes that speak against that. */
sd_status sd_judge_line_ends(sd_conversion *conversion, const sd_source *source,
                             uint64_t saved_size, sd_error *err);

/* A cut takes bytes from the end. If they are known to be missing from the middle, where a short
 * write would hardly take so few, less evidence will do. */
static inline bool sd_conversion_proven(sd_conversion conversion, bool missing_in_middle)
{
    return conversion.evidence >= (missing_in_middle ? SD_EVIDENCE_LIKELY : SD_EVIDENCE_CERTAIN);
}

/* The number of LFs if each has a CR before it, and otherwise 0. */
sd_status sd_count_if_all_returns(uint64_t *count, const sd_source *source, sd_error *err);

/* A temporary copy without the CR before each LF. */
sd_status sd_remove_returns(sd_source **out, const sd_source *source, sd_error *err);

/* "its line ends were converted from ..." */
const char *sd_conversion_text(sd_conversion conversion);

/* Damage whose advice is not to fetch the same file again. */
sd_status sd_fail_converted(sd_error *err, const char *name, sd_conversion conversion);

#define SD_CONVERSION_ADVICE                                                                     \
    "Get the file as it was saved, and move it as binary data; for git, mark it as 'binary' in " \
    ".gitattributes."

#endif
