isoportd_SOURCES += \
	daemon/sched/bulk_queue.c daemon/sched/bulk_queue.h \
	daemon/sched/monitor.c \
	daemon/sched/scheduler.c daemon/sched/scheduler.h \
	daemon/sched/task.h \
	daemon/sched/timer.c daemon/sched/timer.h \
	daemon/sched/turn.h \
	daemon/sched/worker.c daemon/sched/worker.h
