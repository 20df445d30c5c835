isoportd_SOURCES += \
	daemon/server/channel.c daemon/server/channel.h \
	daemon/server/connection.c daemon/server/connection.h \
	daemon/server/connection_actor.c daemon/server/connection_actor.h \
	daemon/server/event_loop.h \
	daemon/server/flow.c daemon/server/flow.h \
	daemon/server/frames.c daemon/server/frames.h \
	daemon/server/inbound.c daemon/server/inbound.h \
	daemon/server/listener.c daemon/server/listener.h \
	daemon/server/methods.c daemon/server/methods.h \
	daemon/server/outbound.c daemon/server/outbound.h \
	daemon/server/output.c daemon/server/output.h \
	daemon/server/pending_replies.c daemon/server/pending_replies.h \
	daemon/server/result.c daemon/server/result.h \
	daemon/server/ring_poller.c daemon/server/ring_poller.h \
	daemon/server/server.c daemon/server/server.h \
	daemon/server/shutdown.c daemon/server/shutdown.h \
	daemon/server/signals.c daemon/server/signals.h \
	daemon/server/slow_reader.c daemon/server/slow_reader.h \
	daemon/server/socket_file.c daemon/server/socket_file.h \
	daemon/server/systemd.c daemon/server/systemd.h
isoportd_CFLAGS += $(SYSTEMD_CFLAGS)
isoportd_LDADD += $(SYSTEMD_LIBS)
