#include "daemon/actor/port_map.h"

#include "daemon/actor/port.h"
#include "daemon/base/random.h"
#include "daemon/base/siphash.h"

enum { SHARD_SHIFT = 64 - PORT_MAP_SHARD_BITS, SHARD_COUNT = 1 << PORT_MAP_SHARD_BITS };

/* A port's position in the map. The first few bits choose the shard, and the rest are the hash within it. The
 * hash is keyed, because the order and the cursors of a listing show positions to users who may not know the
 * ids. */
static uint64_t position_of(const struct port_map *map, uint64_t id) {
    return siphash(map->key, &id, sizeof id);
}

static struct port_shard *shard_at(struct port_map *map, uint64_t position) {
    return &map->shards[position >> SHARD_SHIFT];
}

static uint64_t hash_at(uint64_t position) {
    return position << PORT_MAP_SHARD_BITS;
}

void port_map_init(struct port_map *map) {
    *map = (struct port_map){.key = {random_bits(), random_bits()}};
    for (size_t index = 0; index < SHARD_COUNT; index++)
        lock_init(&map->shards[index].lock, LOCK_PORT_MAP);
}

static struct port *find_at(struct port_map *map, uint64_t position, uint64_t id) {
    table_for_each_match (port, &shard_at(map, position)->table, hash_at(position), struct port, entry)
        if (port->id == id)
            return port;
    return NULL;
}

struct port *port_map_find(struct port_map *map, uint64_t id) {
    return find_at(map, position_of(map, id), id);
}

struct port *port_map_acquire(struct port_map *map, uint64_t id) {
    uint64_t position = position_of(map, id);
    lock_scope(&shard_at(map, position)->lock);
    struct port *port = find_at(map, position, id);
    return port ? port_retain(port) : NULL;
}

void port_map_add(struct port_map *map, struct port *port) {
    uint64_t position = position_of(map, port->id);
    lock_scope(&shard_at(map, position)->lock);
    table_add(&shard_at(map, position)->table, &port->entry, hash_at(position));
    map->count += port_is_ordinary(port);
}

void port_map_remove(struct port_map *map, struct port *port) {
    struct port_shard *shard = shard_at(map, position_of(map, port->id));
    lock_scope(&shard->lock);
    table_remove(&shard->table, &port->entry);
    map->count -= port_is_ordinary(port);
}

struct port *port_map_next(struct port_map *map, uint64_t *cursor) {
    if (*cursor == UINT64_MAX)
        return NULL;
    uint64_t hash = hash_at(*cursor);
    for (struct port_shard *shard = shard_at(map, *cursor); shard < map->shards + SHARD_COUNT; shard++) {
        struct table_entry *entry = table_seek(&shard->table, hash);
        if (entry) {
            struct port *port = container_of(entry, struct port, entry);
            uint64_t position = position_of(map, port->id);
            *cursor = position == UINT64_MAX ? position : position + 1;
            return port;
        }
        hash = 0;
    }
    return NULL;
}
