#include "base/map.h"

#include "base/memory.h"

#include <sys/auxv.h>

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

/* SipHash-1-3 under the random bytes that the kernel gives each process, so that no file can be
 * made of keys that collide. */
static uint64_t hash_of(sd_text key)
{
    const char *secret = (const char *)getauxval(AT_RANDOM); // NOLINT(performance-no-int-to-ptr)
    uint64_t k0 = sd_load_le(secret, 8);
    uint64_t k1 = sd_load_le(secret + 8, 8);
    uint64_t v[4] = {k0 ^ 0x736f6d6570736575, k1 ^ 0x646f72616e646f6d, k0 ^ 0x6c7967656e657261,
                     k1 ^ 0x7465646279746573};
    size_t whole = key.size & ~(size_t)7;
    for (size_t i = 0; i < whole; i += 8)
        absorb(v, sd_load_le(key.data + i, 8));
    absorb(v, (uint64_t)key.size << 56 | sd_load_le(key.data + whole, key.size - whole));
    v[2] ^= 0xFF;
    for (int i = 0; i < 3; i++)
        mix(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

/* The key's slot, or the free one where it belongs. */
static sd_map_slot *probe(const sd_map *map, sd_text key, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        sd_map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->key.data || (slot->hash == hash && sd_text_equal(slot->key, key)))
            return slot;
    }
}

size_t sd_map_get(const sd_map *map, sd_text key)
{
    if (map->count == 0)
        return SD_ABSENT;
    const sd_map_slot *slot = probe(map, key, hash_of(key));
    return slot->key.data ? slot->value : SD_ABSENT;
}

bool sd_map_reserve(sd_map *map, size_t count)
{
    if (count < map->capacity - map->capacity / 4)
        return true;
    sd_map grown = {.capacity = 16, .count = map->count};
    while (count >= grown.capacity - grown.capacity / 4)
        grown.capacity *= 2;
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const sd_map_slot *slot = &map->slots[i];
        if (slot->key.data)
            *probe(&grown, slot->key, slot->hash) = *slot;
    }
    free(map->slots);
    *map = grown;
    return true;
}

size_t *sd_map_put(sd_map *map, sd_text key, size_t value)
{
    if (!sd_map_reserve(map, map->count + 1))
        return NULL;
    uint64_t hash = hash_of(key);
    sd_map_slot *slot = probe(map, key, hash);
    if (!slot->key.data) {
        *slot = (sd_map_slot){key, value, hash};
        map->count++;
    }
    return &slot->value;
}

void sd_map_remove(sd_map *map, sd_text key)
{
    sd_map_slot *gap = map->count ? probe(map, key, hash_of(key)) : NULL;
    if (!gap || !gap->key.data)
        return;
    gap->key.data = NULL;
    map->count--;
    /* Later keys of the same run may have passed over this slot, so they are placed again. */
    for (size_t i = (size_t)(gap - map->slots) + 1;; i++) {
        sd_map_slot *slot = &map->slots[i & (map->capacity - 1)];
        sd_map_slot moved = *slot;
        if (!moved.key.data)
            break;
        slot->key.data = NULL;
        *probe(map, moved.key, moved.hash) = moved;
    }
}

void sd_map_free(sd_map *map)
{
    free(map->slots);
    *map = (sd_map){0};
}
