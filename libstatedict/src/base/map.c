#include "base/map.h"

#include "base/memory.h"
#include "os/os.h"

typedef struct sd_map_slot {
    uint32_t hash;
    uint32_t entry; /* 1 + its index, or 0 in a free slot */
} sd_map_slot;

static uint64_t rotate(uint64_t bits, int count)
{
    return bits << count | bits >> (64 - count);
}

static inline void mix(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32);
    v[2] += v[1];
    v[0] += v[3];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    mix(v);
    v[0] ^= word;
}

/* SipHash-1-3 under the process's own random bytes, so that no file can be
 * made of keys that collide. */
static uint32_t hash_of(const sd_map *map, sd_text key)
{
    uint64_t k0 = map->secret[0];
    uint64_t k1 = map->secret[1];
    uint64_t v[4] = {k0 ^ 0x736f6d6570736575, k1 ^ 0x646f72616e646f6d, k0 ^ 0x6c7967656e657261,
                     k1 ^ 0x7465646279746573};
    size_t whole = key.size & ~(size_t)7;
    for (size_t i = 0; i < whole; i += 8)
        absorb(v, sd_load_le(key.data + i, 8));
    uint64_t last = (uint64_t)key.size << 56;
    for (size_t i = whole; i < key.size; i++)
        last |= (uint64_t)(uint8_t)key.data[i] << 8 * (i - whole);
    absorb(v, last);
    v[2] ^= 0xFF;
    for (int i = 0; i < 3; i++)
        mix(v);
    return (uint32_t)(v[0] ^ v[1] ^ v[2] ^ v[3]);
}

/* The key's slot, or the free one where it belongs. */
static sd_map_slot *probe(const sd_map *map, sd_text key, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        sd_map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->entry ||
            (slot->hash == hash && sd_text_equal(map->entries[slot->entry - 1].key, key)))
            return slot;
    }
}

/* For an entry that has no slot. */
static void place(sd_map *map, sd_map_slot slot)
{
    size_t i = slot.hash & (map->capacity - 1);
    while (map->slots[i].entry)
        i = (i + 1) & (map->capacity - 1);
    map->slots[i] = slot;
}

const sd_map_entry *sd_map_find(const sd_map *map, sd_text key)
{
    if (map->count == 0)
        return NULL;
    const sd_map_slot *slot = probe(map, key, hash_of(map, key));
    return slot->entry ? &map->entries[slot->entry - 1] : NULL;
}

const sd_map_entry *sd_map_find_from(const sd_map *map, sd_text key, size_t index)
{
    bool is_there = index < map->count && sd_text_equal(map->entries[index].key, key);
    return is_there ? &map->entries[index] : sd_map_find(map, key);
}

size_t sd_map_get(const sd_map *map, sd_text key)
{
    const sd_map_entry *entry = sd_map_find(map, key);
    return entry ? entry->value : SD_ABSENT;
}

void sd_map_expect(const sd_map *map, sd_text key)
{
    enum { CACHED_SLOTS = 1 << 15 };
    if (map->capacity > CACHED_SLOTS && key.data)
        __builtin_prefetch(&map->slots[hash_of(map, key) & (map->capacity - 1)], 1);
}

static size_t room_in(size_t capacity)
{
    return capacity - capacity / 4;
}

bool sd_map_reserve(sd_map *map, size_t count)
{
    if (count < room_in(map->capacity))
        return true;
    if (count > INT32_MAX)
        return false;
    sd_map grown = {.capacity = 16, .count = map->count};
    while (count >= room_in(grown.capacity))
        grown.capacity *= 2;
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (grown.slots)
        grown.entries = realloc(map->entries, room_in(grown.capacity) * sizeof *grown.entries);
    if (!grown.entries) {
        free(grown.slots);
        return false;
    }
    /* A search lands anywhere in them, and would wait for the page tables too. */
    sd_os_prefer_huge_pages(grown.slots, grown.capacity * sizeof *grown.slots);
    memcpy(grown.secret, sd_os_secret(), sizeof grown.secret);
    for (size_t i = 0; i < map->capacity; i++) {
        if (map->slots[i].entry)
            place(&grown, map->slots[i]);
    }
    free(map->slots);
    *map = grown;
    return true;
}

size_t *sd_map_put(sd_map *map, sd_text key, size_t value)
{
    if (!sd_map_reserve(map, map->count + 1))
        return NULL;
    uint32_t hash = hash_of(map, key);
    sd_map_slot *slot = probe(map, key, hash);
    if (!slot->entry) {
        map->entries[map->count++] = (sd_map_entry){key, value};
        *slot = (sd_map_slot){hash, (uint32_t)map->count};
    }
    return &map->entries[slot->entry - 1].value;
}

void sd_map_remove(sd_map *map, sd_text key)
{
    sd_map_slot *gap = map->count ? probe(map, key, hash_of(map, key)) : NULL;
    if (!gap || !gap->entry)
        return;
    /* The last entry takes this one's place. */
    sd_map_entry last = map->entries[--map->count];
    probe(map, last.key, hash_of(map, last.key))->entry = gap->entry;
    map->entries[gap->entry - 1] = last;
    gap->entry = 0;
    /* Later keys of the same run may have passed over this slot, so they are placed again. */
    for (size_t i = (size_t)(gap - map->slots) + 1;; i++) {
        sd_map_slot *slot = &map->slots[i & (map->capacity - 1)];
        sd_map_slot moved = *slot;
        if (!moved.entry)
            break;
        slot->entry = 0;
        place(map, moved);
    }
}

void sd_map_clear(sd_map *map)
{
    if (map->count > 0)
        memset(map->slots, 0, map->capacity * sizeof *map->slots);
    map->count = 0;
}

void sd_map_free(sd_map *map)
{
    free(map->entries);
    free(map->slots);
    *map = (sd_map){0};
}
