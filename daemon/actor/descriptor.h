/* The file descriptors that the daemon holds for messages. Each has a reference count, which is found by the
 * descriptor's number, and counts against one user's quota, which at first is its sender's.
 *
 * A close can block for as long as the sender likes, through SO_LINGER or FUSE. So each user has *closer*
 * threads, which do nothing else, and a descriptor stays charged until its close has returned. The closers
 * start on demand, and end when they are idle. One stays while the user has descriptors. Descriptors are the
 * process's, so there is one table. Any thread may call these functions, under any lock but a LOCK_LEAF. */
#pragma once

#include "daemon/account/limits.h"

#include <stdbool.h>

/* One user's count of descriptors, and the closers. */
struct descriptor_quota;

/* Returns a reference to the user's quota, or NULL if out of memory. */
struct descriptor_quota *descriptor_quota_open(uint32_t uid);
void descriptor_quota_release(struct descriptor_quota *quota);

/* Takes ownership of the descriptors, and gives each one reference. If they are past the user's limit or the
 * daemon's, it closes them all and returns ISO_E_LIMIT. */
int descriptors_adopt(struct descriptor_quota *quota, const struct limits *limits, const int *descriptors,
                      size_t count, struct fault *fault);

/* Charges adopted descriptors to this user instead. If they are past the user's limit, it changes nothing and
 * returns ISO_E_LIMIT. */
int descriptors_move(struct descriptor_quota *quota, const struct limits *limits, const int *descriptors,
                     size_t count, struct fault *fault);

/* Has the user's closers close descriptors that were not adopted. */
void descriptors_discard(struct descriptor_quota *quota, const int *descriptors, size_t count);

/* Has the user's closers close a client's socket, whose unread bytes may come with descriptors. */
void descriptor_discard_socket(struct descriptor_quota *quota, int socket);

/* Whether so many of the user's descriptors wait for a closer that the daemon must receive no more. */
bool descriptor_quota_is_backed_up(struct descriptor_quota *quota);

void descriptor_retain(int descriptor);
void descriptor_release(int descriptor);

/* Whether an open descriptor is one that was adopted. The answer holds only while the caller keeps it open.
 */
bool descriptor_is_adopted(int descriptor);

/* How many descriptors are charged to all users together, including those that are being closed. */
uint64_t descriptors_count(void);
