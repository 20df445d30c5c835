isoportd_SOURCES += \
	daemon/server/drain.c daemon/server/drain.h \
	daemon/server/listener.c daemon/server/listener.h \
	daemon/server/server.c daemon/server/server.h \
	daemon/server/shutdown.c daemon/server/shutdown.h \
	daemon/server/signals.c daemon/server/signals.h \
	daemon/server/socket_file.c daemon/server/socket_file.h \
	daemon/server/systemd.c daemon/server/systemd.h
isoportd_CFLAGS += $(SYSTEMD_CFLAGS)
isoportd_LDADD += $(SYSTEMD_LIBS)
