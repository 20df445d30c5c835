isoportd_SOURCES += \
	daemon/dispatch/backlog_transfer.c daemon/dispatch/backlog_transfer.h \
	daemon/dispatch/hub.c daemon/dispatch/hub.h \
	daemon/dispatch/member.c daemon/dispatch/member.h \
	daemon/dispatch/name_claim.h \
	daemon/dispatch/name_transfer.c daemon/dispatch/name_transfer.h \
	daemon/dispatch/pool.c daemon/dispatch/pool.h \
	daemon/dispatch/provider.c daemon/dispatch/provider.h \
	daemon/dispatch/registration.c daemon/dispatch/registration.h \
	daemon/dispatch/succession.c daemon/dispatch/succession.h
