isoportd_SOURCES += \
	daemon/topic/capture.c daemon/topic/capture.h \
	daemon/topic/catch_up.c daemon/topic/catch_up.h \
	daemon/topic/exchange.h \
	daemon/topic/fan_out.c daemon/topic/fan_out.h \
	daemon/topic/misses.c daemon/topic/misses.h \
	daemon/topic/pattern_index.c daemon/topic/pattern_index.h \
	daemon/topic/publish.c daemon/topic/publish.h \
	daemon/topic/receipt.c daemon/topic/receipt.h \
	daemon/topic/remote_snapshot.c daemon/topic/remote_snapshot.h \
	daemon/topic/retained.c daemon/topic/retained.h \
	daemon/topic/retained_page.c daemon/topic/retained_page.h \
	daemon/topic/retained_query.c daemon/topic/retained_query.h \
	daemon/topic/retained_saving.c daemon/topic/retained_saving.h \
	daemon/topic/setup.c daemon/topic/setup.h \
	daemon/topic/skip_list.c daemon/topic/skip_list.h \
	daemon/topic/subscription.c daemon/topic/subscription.h \
	daemon/topic/topic.c daemon/topic/topic.h \
	daemon/topic/unlisted.c daemon/topic/unlisted.h
