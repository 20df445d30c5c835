isoportd_SOURCES += \
	daemon/store/admin.c daemon/store/admin.h \
	daemon/store/held.c daemon/store/held.h \
	daemon/store/record.c daemon/store/record.h \
	daemon/store/rows.c daemon/store/rows.h \
	daemon/store/state.h \
	daemon/store/store.c daemon/store/store.h \
	daemon/store/unit.c
