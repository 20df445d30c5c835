/* The listing `jobs`. Its rows are in the database, so the disk thread reads each page, between commits. */
#pragma once

#include "daemon/service/service.h"

/* Starts the request for one page of the jobs of the queue that the param `name` gives. */
int job_listing_start(struct invocation *invocation);
