isoportd_SOURCES += daemon/cluster/cluster.h

if HAVE_NATS
isoportd_SOURCES += \
	daemon/cluster/adapter.c daemon/cluster/adapter.h \
	daemon/cluster/bridge.c daemon/cluster/bridge.h \
	daemon/cluster/dial.c daemon/cluster/dial.h \
	daemon/cluster/envelope.c daemon/cluster/envelope.h \
	daemon/cluster/gateway.c daemon/cluster/gateway.h \
	daemon/cluster/incoming.c daemon/cluster/incoming.h \
	daemon/cluster/link.c daemon/cluster/link.h \
	daemon/cluster/name_set.c daemon/cluster/name_set.h \
	daemon/cluster/outbox.c daemon/cluster/outbox.h \
	daemon/cluster/outgoing.c daemon/cluster/outgoing.h \
	daemon/cluster/peer.c daemon/cluster/peer.h \
	daemon/cluster/permission.c daemon/cluster/permission.h \
	daemon/cluster/presence.c daemon/cluster/presence.h \
	daemon/cluster/publication.h \
	daemon/cluster/report.c daemon/cluster/report.h \
	daemon/cluster/route.c daemon/cluster/route.h \
	daemon/cluster/stream.c daemon/cluster/stream.h \
	daemon/cluster/subject.c daemon/cluster/subject.h \
	daemon/cluster/topic.c daemon/cluster/topic.h
isoportd_CFLAGS += $(NATS_CFLAGS)
isoportd_LDADD += $(NATS_LIBS)
else
isoportd_SOURCES += daemon/cluster/absent.c
endif
