isoportd_SOURCES += \
	daemon/sched/monitor.c \
	daemon/sched/scheduler.c daemon/sched/scheduler.h \
	daemon/sched/timer.c daemon/sched/timer.h \
	daemon/sched/worker.c daemon/sched/worker.h
