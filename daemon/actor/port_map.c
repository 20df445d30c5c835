#include "daemon/actor/port.h"
#include "daemon/base/random.h"
#include "daemon/base/siphash.h"

enum { SHARD_SHIFT = 64 - PORT_MAP_SHARD_BITS, SHARD_COUNT = 1 << PORT_MAP_SHARD_BITS };

/* A port's place in the map: the first few bits choose the shard, and the rest are the hash. It is keyed,
 * since a listing's order and its cursors show places to users who may not know the ids. */
static uint64_t place_of(const struct port_map *map, uint64_t id) {
    return siphash(map->key, &id, sizeof id);
}

static struct port_shard *shard_at(struct port_map *map, uint64_t place) {
    return &map->shards[place >> SHARD_SHIFT];
}

static uint64_t hash_at(uint64_t place) {
    return place << PORT_MAP_SHARD_BITS;
}

void port_map_init(struct port_map *map) {
    *map = (struct port_map){.key = {random_bits(), random_bits()}};
    for (size_t index = 0; index < SHARD_COUNT; index++)
        lock_init(&map->shards[index].lock, LOCK_PORT_MAP);
}

static struct port *find_at(struct port_map *map, uint64_t place, uint64_t id) {
    for (struct table_entry *entry = table_find(&shard_at(map, place)->table, hash_at(place));
         entry && entry->hash == hash_at(place); entry = entry->next)
        if (container_of(entry, struct port, entry)->id == id)
            return container_of(entry, struct port, entry);
    return NULL;
}

struct port *port_map_find(struct port_map *map, uint64_t id) {
    return find_at(map, place_of(map, id), id);
}

struct port *port_map_acquire(struct port_map *map, uint64_t id) {
    uint64_t place = place_of(map, id);
    lock_scope(&shard_at(map, place)->lock);
    struct port *port = find_at(map, place, id);
    return port ? port_retain(port) : NULL;
}

void port_map_add(struct port_map *map, struct port *port) {
    uint64_t place = place_of(map, port->id);
    lock_scope(&shard_at(map, place)->lock);
    table_add(&shard_at(map, place)->table, &port->entry, hash_at(place));
    map->count += !port->is_control && !port->is_standing;
}

void port_map_remove(struct port_map *map, struct port *port) {
    struct port_shard *shard = shard_at(map, place_of(map, port->id));
    lock_scope(&shard->lock);
    table_remove(&shard->table, &port->entry);
    map->count -= !port->is_control && !port->is_standing;
}

struct port *port_map_next(struct port_map *map, uint64_t *cursor) {
    if (*cursor == UINT64_MAX)
        return NULL;
    uint64_t hash = hash_at(*cursor);
    for (struct port_shard *shard = shard_at(map, *cursor); shard < map->shards + SHARD_COUNT; shard++) {
        struct table_entry *entry = table_seek(&shard->table, hash);
        if (entry) {
            struct port *port = container_of(entry, struct port, entry);
            uint64_t place = place_of(map, port->id);
            *cursor = place == UINT64_MAX ? place : place + 1;
            return port;
        }
        hash = 0;
    }
    return NULL;
}
