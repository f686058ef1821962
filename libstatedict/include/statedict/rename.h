/* Rename and drop keys by rule. sd-rename(1) gives the syntax of patterns and globs. */
#ifndef STATEDICT_RENAME_H
#define STATEDICT_RENAME_H

#include <statedict/dict.h>

SD_BEGIN_DECLS

typedef enum sd_rule_kind {
    SD_RULE_REPLACE = 1, /* as Python's re.sub(pattern, replacement, key) */
    SD_RULE_KEEP = 2,    /* a glob; if there are any, a key that matches none is dropped */
    SD_RULE_DROP = 3     /* a glob; a key that matches is dropped, even if it is to be kept */
} sd_rule_kind;

typedef struct sd_rule {
    sd_rule_kind kind;
    const char *pattern;
    const char *replacement; /* NULL for a glob */
} sd_rule;

/* A list of rules. Globs see each key as it was before any replacement. Replacements apply in
 * order, each to the result of the one before. */
typedef struct sd_rules sd_rules;

SD_API sd_status sd_rules_new(sd_rules **out, sd_error *err);
SD_API void sd_rules_free(sd_rules *rules);

/* Appends a rule, copying its texts. A malformed one gives SD_ERR_ARGUMENT. */
SD_API sd_status sd_rules_add(sd_rules *rules, sd_rule_kind kind, const char *pattern,
                              const char *replacement, sd_error *err);

SD_API size_t sd_rules_count(const sd_rules *rules);

/* NULL past the end. Lent until the list grows or is freed. */
SD_API const sd_rule *sd_rules_at(const sd_rules *rules, size_t index);

/* Applies the rules to the model's state dicts, as an edit in the manner of edit.h. _metadata and
 * optimizers' parameter names are renamed with the keys. SD_ERR_CONFLICT if a key would become
 * empty, or two keys with different bits would get one name. SD_ERR_ARGUMENT if a pattern takes too
 * long on a key, SD_ERR_NOT_FOUND if there is no state dict, and SD_ERR_UNSUPPORTED if the keys of
 * a whole pickled model would change. */
SD_API sd_status sd_checkpoint_apply_rules(sd_checkpoint *checkpoint, const sd_rules *rules,
                                           const sd_edit_options *options, sd_error *err);
SD_API sd_status sd_dict_apply_rules(sd_dict *dict, const sd_rules *rules,
                                     const sd_edit_options *options, sd_error *err);

SD_END_DECLS

#endif
