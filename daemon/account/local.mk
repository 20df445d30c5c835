isoportd_SOURCES += \
	daemon/account/account.c daemon/account/account.h \
	daemon/account/counters.c daemon/account/counters.h \
	daemon/account/eviction.c daemon/account/eviction.h \
	daemon/account/headroom.h \
	daemon/account/holder.c daemon/account/holder.h \
	daemon/account/limits.c daemon/account/limits.h \
	daemon/account/room.c \
	daemon/account/trim.c daemon/account/trim.h
