isoportd_SOURCES += \
	daemon/queue/settings.h
