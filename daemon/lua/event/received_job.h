/* The jobs that an event takes with `receive`. A script that was written for posts ignores the reply
 * function, and its jobs must complete all the same. A script that keeps the function may answer much later.
 *
 * So an event *holds* each job until it asks the same port for another message, or ends. If the job is then
 * unanswered and its reply function is garbage, nothing could ever answer it, and it completes. Otherwise it
 * stays open like any call. No earlier moment would be safe, since the work may suspend. */
#pragma once

#include "daemon/lua/event/event.h"

/* Makes the running event hold the job whose reply function is on top of the stack. */
void received_job_hold(lua_State *L, uint64_t port_id);

/* The rest do nothing unless the running event holds jobs. They may collect garbage. */

/* The event has finished with the job that it took from this port. */
void received_job_release(lua_State *L, uint64_t port_id);

/* The event has ended without an error. */
void received_jobs_release_all(lua_State *L);

/* The event has ended with the error at this index, which fails the attempts that are unanswered. */
void received_jobs_fail_all(lua_State *L, int error);

/* Completes a job with no result, and sets `*call` to NULL. */
void job_complete_unanswered(lua_State *L, struct request **call);
