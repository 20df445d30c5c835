#include "client/lib/frame/tickets.h"

#include "client/lib/frame/frame_id.h"

#include <stdlib.h>

enum { SLOT_BITS = 24, MAX_SLOTS = 1 << SLOT_BITS, INITIAL_CAPACITY = 16 };

static uint32_t slot_of(iso_ticket ticket) {
    return id_number(ticket) % MAX_SLOTS;
}

void tickets_deinit(struct tickets *tickets) {
    free(tickets->slots);
}

static bool add_free_slot(struct tickets *tickets) {
    if (tickets->count == tickets->capacity) {
        uint32_t capacity = tickets->capacity ? 2 * tickets->capacity : INITIAL_CAPACITY;
        void *slots =
            capacity <= MAX_SLOTS ? reallocarray(tickets->slots, capacity, sizeof *tickets->slots) : NULL;
        if (!slots)
            return false;
        tickets->slots = slots;
        tickets->capacity = capacity;
    }
    tickets->slots[tickets->count] = (struct ticket_slot){.ticket = frame_id(ID_TICKET, tickets->count)};
    tickets->first_free = tickets->count++;
    return true;
}

iso_ticket tickets_add(struct tickets *tickets, int64_t deadline) {
    if (tickets->live == tickets->count && !add_free_slot(tickets))
        return 0;
    struct ticket_slot *slot = &tickets->slots[tickets->first_free];
    tickets->first_free = slot->next_free;
    iso_ticket ticket = frame_id(ID_TICKET, id_number(slot->ticket) + MAX_SLOTS);
    *slot = (struct ticket_slot){.ticket = ticket, .deadline = deadline, .live = true};
    if (deadline < tickets->earliest_deadline || !tickets->live)
        tickets->earliest_deadline = deadline;
    tickets->live++;
    return slot->ticket;
}

struct ticket_slot *tickets_find(const struct tickets *tickets, iso_ticket ticket) {
    uint32_t index = slot_of(ticket);
    struct ticket_slot *slot = index < tickets->count ? &tickets->slots[index] : NULL;
    return slot && slot->live && slot->ticket == ticket ? slot : NULL;
}

bool tickets_remove(struct tickets *tickets, iso_ticket ticket) {
    struct ticket_slot *slot = tickets_find(tickets, ticket);
    if (!slot)
        return false;
    slot->live = false;
    slot->next_free = tickets->first_free;
    tickets->first_free = slot_of(ticket);
    tickets->live--;
    return true;
}

void tickets_mark_all_expired(struct tickets *tickets) {
    tickets->earliest_deadline = 0;
    for (uint32_t index = 0; index < tickets->count; index++)
        if (!tickets->slots[index].has_ended)
            tickets->slots[index].deadline = 0;
}

void tickets_expire(struct tickets *tickets, void (*expire)(iso_client *, iso_ticket), iso_client *client) {
    if (deadline_left(tickets_deadline(tickets)) != 0)
        return;
    int64_t now = deadline_now();
    tickets->earliest_deadline = DEADLINE_NEVER;
    for (uint32_t index = 0; index < tickets->count; index++) {
        struct ticket_slot *slot = &tickets->slots[index];
        if (slot->live && slot->deadline <= now)
            expire(client, slot->ticket);
        if (slot->live && slot->deadline < tickets->earliest_deadline)
            tickets->earliest_deadline = slot->deadline;
    }
}
