isoportd_SOURCES += \
	daemon/delivery/address.c daemon/delivery/address.h \
	daemon/delivery/admission.c daemon/delivery/admission.h \
	daemon/delivery/blocked_send.c daemon/delivery/blocked_send.h \
	daemon/delivery/call.c daemon/delivery/call.h \
	daemon/delivery/dead_letter.c daemon/delivery/dead_letter.h \
	daemon/delivery/describe.c daemon/delivery/describe.h \
	daemon/delivery/descriptors.c daemon/delivery/descriptors.h \
	daemon/delivery/lifecycle.c daemon/delivery/lifecycle.h \
	daemon/delivery/lookup.c daemon/delivery/lookup.h \
	daemon/delivery/method.c daemon/delivery/method.h \
	daemon/delivery/notification.c daemon/delivery/notification.h \
	daemon/delivery/receive.c daemon/delivery/receive.h \
	daemon/delivery/refusal.c daemon/delivery/refusal.h \
	daemon/delivery/request.c daemon/delivery/request.h \
	daemon/delivery/send.c daemon/delivery/send.h \
	daemon/delivery/stream.c daemon/delivery/stream.h \
	daemon/delivery/watch.c daemon/delivery/watch.h
