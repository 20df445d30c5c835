isoportd_SOURCES += \
	daemon/disk/database.c daemon/disk/database.h \
	daemon/disk/database_file.c daemon/disk/database_file.h \
	daemon/disk/disk.c daemon/disk/disk.h \
	daemon/disk/schema.c daemon/disk/schema.h \
	daemon/disk/state_folder.c daemon/disk/state_folder.h
