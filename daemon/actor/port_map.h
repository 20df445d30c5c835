/* The one map from port id to open port. It is divided into shards, so that senders seldom meet at a lock.
 * A change takes both the registry and the shard's lock, so either of them is enough for reading. */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/base/table.h"

enum { PORT_MAP_SHARD_BITS = 6 };

struct port;

struct port_map {
    struct port_shard {
        _Alignas(64) struct lock lock;
        struct table table;
    } shards[1 << PORT_MAP_SHARD_BITS];
    uint64_t key[2];
    _Alignas(64) size_t count; /* of ordinary ports; under the registry */
};

void port_map_init(struct port_map *map);

/* Returns the port with this id, retained, or NULL. Any thread may call it. */
struct port *port_map_acquire(struct port_map *map, uint64_t id);

/* The rest need the registry, and the ports that they return are valid while it is held. */

void port_map_add(struct port_map *map, struct port *port);
void port_map_remove(struct port_map *map, struct port *port);
struct port *port_map_find(struct port_map *map, uint64_t id);

/* Returns the port at or after `*cursor`, which starts at 0, and moves the cursor past it. NULL at
 * the end. */
struct port *port_map_next(struct port_map *map, uint64_t *cursor);
