/* What "equal" means. Two inputs are compared side by side (pair/), and many through digests
 * (many/), but both take every rule from here. */
#ifndef SD_COMPARE_EQUAL_H
#define SD_COMPARE_EQUAL_H

#include "numeric/tally.h"
#include "view/path.h"

#include <statedict/diff.h>

/* Whether two values agree in all but their members: the content of a value that has none, and the
 * type of a container. The protocol or the Python that wrote them makes no difference. Python 2's
 * str counts as text if it is UTF-8, as torch.load reads it, and otherwise as bytes. Stored
 * bytes must be loaded first. */
bool sd_same_identity(const sd_node *a, const sd_node *b);

/* All that this compares of a number, a text or bytes. False for other values. */
bool sd_simple_identity(uint8_t *kind, sd_text *content, const sd_node *value);

/* How two tensors or wrapper subclasses differ in shape or dtype; 0 if they do not, or are none. */
sd_difference_kind sd_stated_difference(const sd_node *a, const sd_node *b);

/* Adds bytes that are the same for two values exactly if sd_same_identity() holds. */
void sd_add_identity(sd_buffer *bytes, const sd_node *value);

/* The same test, but numbers are also added to tally, and floats match within the tolerance. */
bool sd_same_leaves(const sd_node *a, const sd_node *b, const sd_tolerance *tolerance,
                    sd_tally *tally);

/* Whether the hidden members of two containers count. If not, those with tensors are named for
 * this reason. */
bool sd_hidden_compare(sd_hidden_kind a, sd_hidden_kind b);
#define SD_UNMATCHED_HIDDEN "a tensor outside the state dict, which not every input has a place for"

/* Whether a container that holds no tensors is one value, rather than members with paths. */
bool sd_counts_as_whole(const sd_node *members);

/* Besides dtype, shape and elements, a tensor has these: its quantization, if any, and the way in
 * which a nested one divides its buffer. */
sd_status sd_add_scales(sd_buffer *facts, const sd_tensor *tensor, sd_error *err);
sd_status sd_same_nesting(bool *same, const sd_tensor *a, const sd_tensor *b, sd_error *err);

/* Whether two tensors have one layout, and parts that are equal bit for bit. With shapes_only, the
 * part that holds the values does not count. */
sd_status sd_same_parts(bool *same, const sd_tensor *a, const sd_tensor *b, bool shapes_only,
                        sd_error *err);

/* Whether healthy replicas may differ in a tensor's values: it is one of BatchNorm's running
 * statistics, in plain numbers that are all finite. */
sd_status sd_may_drift(bool *may, const sd_tensor *tensor, const sd_path *path, sd_error *err);

/* The differences other than prefixes, by what they concern. */
typedef struct sd_difference_counts {
    size_t statistics; /* that may drift on every side */
    size_t other_tensors;
    size_t other_values;
} sd_difference_counts;

/* For inputs that are not equal. */
sd_verdict sd_verdict_of(sd_difference_counts counts);

#endif
