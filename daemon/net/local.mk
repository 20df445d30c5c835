isoportd_SOURCES += \
	daemon/net/channel.c daemon/net/channel.h \
	daemon/net/connection.c daemon/net/connection.h \
	daemon/net/dispatch.c daemon/net/dispatch.h \
	daemon/net/drain.c daemon/net/drain.h \
	daemon/net/flow.c daemon/net/flow.h \
	daemon/net/inbound.c daemon/net/inbound.h \
	daemon/net/listener.c daemon/net/listener.h \
	daemon/net/lookout.c daemon/net/lookout.h \
	daemon/net/network.h \
	daemon/net/outbound.c daemon/net/outbound.h \
	daemon/net/output.c daemon/net/output.h \
	daemon/net/owed.c daemon/net/owed.h \
	daemon/net/resolver.c daemon/net/resolver.h \
	daemon/net/result.c daemon/net/result.h \
	daemon/net/server.c daemon/net/server.h \
	daemon/net/session.c daemon/net/session.h \
	daemon/net/signals.c daemon/net/signals.h \
	daemon/net/socket.h \
	daemon/net/socket_address.c \
	daemon/net/socket_bind.c \
	daemon/net/socket_datagram.c \
	daemon/net/socket_dial.c \
	daemon/net/socket_file.c daemon/net/socket_file.h \
	daemon/net/socket_holding.c \
	daemon/net/socket_linger.c \
	daemon/net/socket_operation.c \
	daemon/net/socket_stream.c \
	daemon/net/sockets.c daemon/net/sockets.h \
	daemon/net/stall.c daemon/net/stall.h \
	daemon/net/systemd.c daemon/net/systemd.h \
	daemon/net/turn_away.c daemon/net/turn_away.h \
	daemon/net/wire.c daemon/net/wire.h
isoportd_CFLAGS += $(SYSTEMD_CFLAGS)
isoportd_LDADD += $(SYSTEMD_LIBS)
