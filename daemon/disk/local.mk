isoportd_SOURCES += \
	daemon/disk/content_check.c daemon/disk/content_check.h \
	daemon/disk/database.c daemon/disk/database.h \
	daemon/disk/database_file.c daemon/disk/database_file.h \
	daemon/disk/disk.c daemon/disk/disk.h \
	daemon/disk/file_check.c daemon/disk/file_check.h \
	daemon/disk/manifest.c daemon/disk/manifest.h \
	daemon/disk/purge.c daemon/disk/purge.h \
	daemon/disk/schema.c daemon/disk/schema.h \
	daemon/disk/snapshot.c daemon/disk/snapshot.h \
	daemon/disk/state_folder.c daemon/disk/state_folder.h \
	daemon/disk/transaction.c daemon/disk/transaction.h \
	daemon/disk/vacuum.c daemon/disk/vacuum.h
