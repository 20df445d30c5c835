isoportd_SOURCES += \
	daemon/account/account.c daemon/account/account.h \
	daemon/account/counters.c daemon/account/counters.h \
	daemon/account/limits.c daemon/account/limits.h
