/* table.sort: quicksort on the median of three, with a checkpoint at each comparison. */
#include "daemon/base/random.h"
#include "daemon/lua/stdlib/library.h"
#include "daemon/lua/vm/script.h"

#include <limits.h>

/* Stack indices. */
enum { LIST = 1, ORDER, PIVOT, LEFT, RIGHT };

/* A split this uneven means that the input defeats the median, so pivots are random from then on. */
enum { IMBALANCE_RATIO = 128 };

struct sorter {
    lua_State *L;
    bool has_order, uses_random_pivots;
};

static inline bool comes_before(const struct sorter *sorter, int first, int second) {
    lua_State *L = sorter->L;
    script_checkpoint(L);
    if (!sorter->has_order)
        return lua_compare(L, first, second, LUA_OPLT);
    lua_pushvalue(L, ORDER);
    lua_pushvalue(L, first);
    lua_pushvalue(L, second);
    lua_call(L, 2, 1);
    bool result = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return result;
}

/* Pops the elements that were read from `left` and `right`, and stores each at the other's position. */
static void store_swapped(lua_State *L, lua_Integer left, lua_Integer right) {
    lua_seti(L, LIST, left);
    lua_seti(L, LIST, right);
}

/* Puts the two elements in order, and returns whether it swapped them. */
static bool order_pair(const struct sorter *sorter, lua_Integer left, lua_Integer right) {
    lua_State *L = sorter->L;
    lua_geti(L, LIST, left);
    lua_geti(L, LIST, right);
    bool is_reversed = comes_before(sorter, ORDER + 2, ORDER + 1);
    if (is_reversed)
        store_swapped(L, left, right);
    else
        lua_pop(L, 2);
    return is_reversed;
}

static void expect_consistent(lua_State *L, bool is_consistent) {
    if (!is_consistent)
        luaL_error(L, "invalid order function for sorting");
}

/* The elements at `low`, `middle` and `high` are in order, so a consistent order stops both scans inside the
 * range. Returns where the pivot ends up. */
static lua_Integer partition(const struct sorter *sorter, lua_Integer low, lua_Integer middle,
                             lua_Integer high) {
    lua_State *L = sorter->L;
    lua_Integer pivot_index = high - 1, left = low, right = pivot_index;
    lua_geti(L, LIST, middle);
    lua_pushvalue(L, PIVOT);
    lua_geti(L, LIST, pivot_index);
    store_swapped(L, middle, pivot_index);
    for (;;) {
        for (; lua_geti(L, LIST, ++left), comes_before(sorter, LEFT, PIVOT); lua_pop(L, 1))
            expect_consistent(L, left < pivot_index);
        for (; lua_geti(L, LIST, --right), comes_before(sorter, PIVOT, RIGHT); lua_pop(L, 1))
            expect_consistent(L, right >= left);
        if (right < left)
            break;
        store_swapped(L, left, right);
    }
    lua_pop(L, 1);
    store_swapped(L, pivot_index, left);
    return left;
}

static void sort_range(struct sorter *sorter, lua_Integer low, lua_Integer high) {
    while (low < high) {
        lua_Integer span = high - low, middle = low + span / 2;
        order_pair(sorter, low, high);
        if (span == 1)
            return;
        if (sorter->uses_random_pivots && span > IMBALANCE_RATIO)
            middle = low + 1 + (lua_Integer)(random_bits() % (uint64_t)(span - 1));
        if (!order_pair(sorter, low, middle))
            order_pair(sorter, middle, high);
        if (span == 2)
            return;
        lua_Integer split = partition(sorter, low, middle, high), before = split - low, after = high - split;
        sorter->uses_random_pivots |= (before < after ? before : after) < span / IMBALANCE_RATIO;
        /* Recursing only into the smaller side bounds the C stack. */
        if (before < after) {
            sort_range(sorter, low, split - 1);
            low = split + 1;
        } else {
            sort_range(sorter, split + 1, high);
            high = split - 1;
        }
    }
}

int library_sort(lua_State *L) {
    lua_Integer length = library_expect_list(L, LIST, LIST_ALL);
    if (length <= 1)
        return 0;
    luaL_argcheck(L, length < INT_MAX, LIST, "array too big");
    struct sorter sorter = {.L = L, .has_order = !lua_isnoneornil(L, ORDER)};
    if (sorter.has_order)
        luaL_checktype(L, ORDER, LUA_TFUNCTION);
    lua_settop(L, ORDER);
    sort_range(&sorter, 1, length);
    return 0;
}
