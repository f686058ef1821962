#include "base/pieces.h"

#include "base/work.h"

bool sd_pieces_add(sd_pieces *pieces, uint64_t size, bool divisible)
{
    size_t count = divisible && size > 0 ? (size - 1) / SD_PIECE_SIZE + 1 : 1;
    if (!SD_PUSH(&pieces->items, (sd_divided_item){pieces->tasks, size, divisible}))
        return false;
    pieces->bytes += size;
    return !__builtin_add_overflow(pieces->tasks, count, &pieces->tasks);
}

sd_piece sd_pieces_at(const sd_pieces *pieces, size_t task)
{
    size_t low = 0;
    for (size_t high = pieces->items.count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (pieces->items.items[middle].first_task <= task)
            low = middle;
        else
            high = middle;
    }
    const sd_divided_item *item = &pieces->items.items[low];
    uint64_t start = (uint64_t)(task - item->first_task) * SD_PIECE_SIZE;
    return (sd_piece){low, start,
                      item->divisible ? sd_min(start + SD_PIECE_SIZE, item->size) : item->size};
}
