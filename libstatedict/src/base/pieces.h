/* Deals items of any size to threads as numbered tasks of at most SD_PIECE_SIZE bytes. */
#ifndef SD_BASE_PIECES_H
#define SD_BASE_PIECES_H

#include "base/memory.h"

typedef struct sd_piece {
    size_t item;
    uint64_t start;
    uint64_t end;
} sd_piece;

typedef struct sd_divided_item {
    size_t first_task;
    uint64_t size;
    bool divisible;
} sd_divided_item;

/* A zeroed one is empty. The caller frees items.items. */
typedef struct sd_pieces {
    SD_VECTOR(sd_divided_item) items;
    size_t tasks;
    uint64_t bytes;
} sd_pieces;

/* Every item gets at least one task. False if memory ran out. */
bool sd_pieces_add(sd_pieces *pieces, uint64_t size, bool divisible);

sd_piece sd_pieces_at(const sd_pieces *pieces, size_t task);

/* How many tasks an item has. */
static inline size_t sd_pieces_of_item(const sd_pieces *pieces, size_t item)
{
    const sd_divided_item *own = &pieces->items.items[item];
    return (item + 1 < pieces->items.count ? own[1].first_task : pieces->tasks) - own->first_task;
}

#endif
