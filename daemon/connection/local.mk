isoportd_SOURCES += \
	daemon/connection/connection.c daemon/connection/connection.h \
	daemon/connection/connection_actor.c daemon/connection/connection_actor.h \
	daemon/connection/descriptors/batch_queue.c daemon/connection/descriptors/batch_queue.h \
	daemon/connection/descriptors/frame_batch.c daemon/connection/descriptors/frame_batch.h \
	daemon/connection/feed.c daemon/connection/feed.h \
	daemon/connection/flow.c daemon/connection/flow.h \
	daemon/connection/frames.c daemon/connection/frames.h \
	daemon/connection/inbound.c daemon/connection/inbound.h \
	daemon/connection/methods.c daemon/connection/methods.h \
	daemon/connection/outbound.c daemon/connection/outbound.h \
	daemon/connection/output.c daemon/connection/output.h \
	daemon/connection/pending_replies.c daemon/connection/pending_replies.h \
	daemon/connection/reports.c daemon/connection/reports.h \
	daemon/connection/reserve.c daemon/connection/reserve.h \
	daemon/connection/result.c daemon/connection/result.h \
	daemon/connection/slow_reader.c daemon/connection/slow_reader.h \
	daemon/connection/stopping.c daemon/connection/stopping.h \
	daemon/connection/streams.c daemon/connection/streams.h \
	daemon/connection/transport/channel.c daemon/connection/transport/channel.h \
	daemon/connection/transport/event_loop.h \
	daemon/connection/transport/ring_poller.c daemon/connection/transport/ring_poller.h \
	daemon/connection/unfinished.c daemon/connection/unfinished.h \
	daemon/connection/unread_results.c daemon/connection/unread_results.h
