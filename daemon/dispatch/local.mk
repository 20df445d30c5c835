isoportd_SOURCES += \
	daemon/dispatch/hub.c daemon/dispatch/hub.h \
	daemon/dispatch/member.c daemon/dispatch/member.h \
	daemon/dispatch/member_index.c daemon/dispatch/member_index.h \
	daemon/dispatch/name_transfer.c daemon/dispatch/name_transfer.h \
	daemon/dispatch/registration.c daemon/dispatch/registration.h
