/* Runs a module's handlers: builds the isom_event for each piece of mail, and finishes that mail. */
#pragma once

#include "daemon/native/self.h"

void event_run_entry(isom_self *self, struct value message);
void event_run_mail(isom_self *self, struct mail *mail);        /* also finishes the mail */
void event_run_hook(isom_self *self, struct callback callback); /* with an empty event */
void event_run_reload_hook(isom_self *self);                    /* also gives the snapshot to the reload */
