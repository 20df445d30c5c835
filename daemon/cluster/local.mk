isoportd_SOURCES += daemon/cluster/cluster.h

if HAVE_NATS
isoportd_SOURCES += \
	daemon/cluster/cluster.c \
	daemon/cluster/gateway.c daemon/cluster/gateway.h \
	daemon/cluster/presence.c daemon/cluster/presence.h \
	daemon/cluster/report.c daemon/cluster/report.h \
	daemon/cluster/session.c daemon/cluster/session.h \
	daemon/cluster/nats/adapter.c daemon/cluster/nats/adapter.h \
	daemon/cluster/nats/dialer.c daemon/cluster/nats/dialer.h \
	daemon/cluster/nats/link.c daemon/cluster/nats/link.h \
	daemon/cluster/nats/outbox.c daemon/cluster/nats/outbox.h \
	daemon/cluster/nats/permission.c daemon/cluster/nats/permission.h \
	daemon/cluster/nats/publication.h \
	daemon/cluster/relay/incoming.c daemon/cluster/relay/incoming.h \
	daemon/cluster/relay/incoming_calls.c daemon/cluster/relay/incoming_calls.h \
	daemon/cluster/relay/jobs.c daemon/cluster/relay/jobs.h \
	daemon/cluster/relay/name_set.c daemon/cluster/relay/name_set.h \
	daemon/cluster/relay/outgoing.c daemon/cluster/relay/outgoing.h \
	daemon/cluster/relay/outgoing_streams.c daemon/cluster/relay/outgoing_streams.h \
	daemon/cluster/relay/publish.c daemon/cluster/relay/publish.h \
	daemon/cluster/relay/queue_post.c daemon/cluster/relay/queue_post.h \
	daemon/cluster/relay/retained.c daemon/cluster/relay/retained.h \
	daemon/cluster/relay/route.c daemon/cluster/relay/route.h \
	daemon/cluster/relay/topic.c daemon/cluster/relay/topic.h \
	daemon/cluster/state/bridge.c daemon/cluster/state/bridge.h \
	daemon/cluster/state/peer.c daemon/cluster/state/peer.h \
	daemon/cluster/wire/codec.c daemon/cluster/wire/codec.h \
	daemon/cluster/wire/byte_stream.c daemon/cluster/wire/byte_stream.h \
	daemon/cluster/wire/subject.c daemon/cluster/wire/subject.h
isoportd_CFLAGS += $(NATS_CFLAGS)
isoportd_LDADD += $(NATS_LIBS)
else
isoportd_SOURCES += daemon/cluster/absent.c
endif
