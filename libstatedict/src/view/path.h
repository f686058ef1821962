/* Paths to values, and the selections that spell them. */
#ifndef SD_VIEW_PATH_H
#define SD_VIEW_PATH_H

#include "checkpoint/checkpoint.h"

struct sd_path {
    const sd_path *parent;
    const sd_node *key;
    size_t length;
    uint64_t size; /* roughly that of its text */
};

/* Nodes in an arena and in no graph, for keys and members that a query makes up. Each is NULL if
 * memory ran out. The dict borrows its count keys and values. */
#define SD_LOOSE_ID UINT32_MAX
sd_node *sd_make_position(sd_arena *arena, size_t index);
sd_node *sd_make_loose_string(sd_arena *arena, sd_text text);
sd_node *sd_make_loose_dict(sd_arena *arena, sd_node **entries, size_t count);

/* The path of a container's member. NULL if memory ran out. */
const sd_path *sd_path_to_member(sd_arena *arena, const sd_path *parent, const sd_node *container,
                                 size_t index);

/* A copy that depends on the checkpoint alone, not on the original's arena. False if memory ran
 * out. */
bool sd_path_copy(sd_arena *arena, const sd_path *path, const sd_path **copy);

/* The same in the checkpoint's own arena, and from the root that its input had. */
bool sd_path_in_input(sd_checkpoint *checkpoint, const sd_path *path, const sd_path **copy);

/* Adds to the checkpoint's dropped values, with a copy of the path. False if memory ran out. */
bool sd_add_dropped(sd_checkpoint *checkpoint, sd_dropped dropped);

/* All of sd_path_text(). NULL if memory ran out. */
const char *sd_path_text_in(sd_arena *arena, const sd_path *path);

/* A path's text, for messages. The root is "the top level". */
typedef struct sd_path_label {
    char text[400];
} sd_path_label;

sd_path_label sd_label(const sd_path *path);

/* If status is SD_ERR_CHECKSUM, makes the error name the tensor that was being read. */
sd_status sd_name_damaged_tensor(sd_status status, const sd_tensor *tensor, const sd_path *path,
                                 sd_error *err);

typedef struct sd_selected {
    sd_node *node;
    const sd_path *path;
    sd_node *parent;  /* NULL for the root */
    size_t index;     /* among the parent's members */
    bool is_hidden;   /* it is a hidden member, and parent is the dict of those */
    const char *rest; /* of the selection, from the first step that leads nowhere */
} sd_selected;

/* Follows a selection as far as it leads. False if memory ran out. */
bool sd_follow(sd_selected *out, const sd_checkpoint *checkpoint, const char *selection,
               sd_arena *arena);

/* Follows it to its end, also through hidden members, or fails. */
sd_status sd_select(sd_selected *out, const sd_checkpoint *checkpoint, const char *selection,
                    sd_arena *arena, sd_error *err);

/* Roughly the size of its text, which is what a budget counts. */
static inline uint64_t sd_path_size(const sd_path *path)
{
    return path ? path->size : 0;
}

/* Whether the path's key is name, alone or as its last dotted component. */
bool sd_path_ends_in(const sd_path *path, const char *name);

/* Whether the path is that of one of BatchNorm's running statistics. */
bool sd_is_running_statistic(const sd_path *path);

/* Whether the strings at the path are an optimizer's names, which have wrappers as keys do. */
bool sd_holds_parameter_names(const sd_path *path);

#endif
