/* A module's last error, and what becomes of an error that its handler returns. */
#pragma once

#include "daemon/native/self.h"

/* Fails the event's message, its `call` or the reload, or else reports the error as uncaught. */
__attribute__((cold)) void error_handle(isom_self *self, int error, isom_ticket call);

/* Reports an uncaught error that has waited for the isolate's blocked sends, if there is one. */
void error_report_pending(isom_self *self);
