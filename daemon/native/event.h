/* Runs a module's handlers: what each is shown, and what becomes of its error. */
#pragma once

#include "daemon/native/self.h"

/* The entry, or the stop hook. */
void event_run_hook(isom_self *self, struct callback callback, struct value message);

/* Finishes the mail too. */
void event_run_mail(isom_self *self, struct mail *mail);
void event_run_entry(isom_self *self, struct value message);
void event_run_reload_hook(isom_self *self);
