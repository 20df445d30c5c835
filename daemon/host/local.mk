isoportd_SOURCES += \
	daemon/host/cgroup.c daemon/host/cgroup.h \
	daemon/host/clock_watch.c daemon/host/clock_watch.h \
	daemon/host/descriptor_reserve.c daemon/host/descriptor_reserve.h \
	daemon/host/mountinfo.c daemon/host/mountinfo.h \
	daemon/host/path.c daemon/host/path.h \
	daemon/host/process.c daemon/host/process.h \
	daemon/host/process_launch.c daemon/host/process_launch.h \
	daemon/host/process_output.c daemon/host/process_output.h \
	daemon/host/resolved_path.c daemon/host/resolved_path.h \
	daemon/host/sandbox.c daemon/host/sandbox.h
