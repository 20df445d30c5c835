isoportd_SOURCES += \
	daemon/trace/event_log.c daemon/trace/event_log.h \
	daemon/trace/observer.c \
	daemon/trace/sender_cache.c daemon/trace/sender_cache.h \
	daemon/trace/trace.c daemon/trace/trace.h \
	daemon/trace/trace_event.c daemon/trace/trace_event.h \
	daemon/trace/trace_filter.c daemon/trace/trace_filter.h
