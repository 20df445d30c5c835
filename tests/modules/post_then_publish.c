/* In its first event, posts 100 messages of 1,000 bytes to "work", and then publishes nil to "site.hall". */
#include <isoport-module.h>

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)event, (void)context;
    static const uint8_t bin[3 + 1000] = {0xc5, 1000 >> 8, 1000 & 255};
    int error = 0;
    for (int count = 0; !error && count < 100; count++)
        error = isom_post(self, isom_named("work"), bin, sizeof bin);
    if (!error)
        error = isom_post_with(self, isom_named("site.hall"), "\xc0", 1, ISOM_PUBLISH, ISOM_DEFAULT, 0);
    return error;
}

ISOM_MODULE(start);
