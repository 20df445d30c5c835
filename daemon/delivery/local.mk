isoportd_SOURCES += \
	daemon/delivery/blocked_send.c daemon/delivery/blocked_send.h \
	daemon/delivery/call.c daemon/delivery/call.h \
	daemon/delivery/dead_letter.c daemon/delivery/dead_letter.h \
	daemon/delivery/enqueue.c daemon/delivery/enqueue.h \
	daemon/delivery/notification.c daemon/delivery/notification.h \
	daemon/delivery/request.c daemon/delivery/request.h \
	daemon/delivery/send.c daemon/delivery/send.h \
	daemon/delivery/watch.c daemon/delivery/watch.h
