isoportd_SOURCES += \
	daemon/saving/retained_rows.c daemon/saving/retained_rows.h \
	daemon/saving/saver.c daemon/saving/saver.h
