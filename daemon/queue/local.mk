isoportd_SOURCES += \
	daemon/queue/attempt.c daemon/queue/attempt.h \
	daemon/queue/configure.c daemon/queue/configure.h \
	daemon/queue/enqueue.c daemon/queue/enqueue.h \
	daemon/queue/failure.c daemon/queue/failure.h \
	daemon/queue/intake.c daemon/queue/intake.h \
	daemon/queue/job.c daemon/queue/job.h \
	daemon/queue/job_adder.c daemon/queue/job_adder.h \
	daemon/queue/job_commands.c daemon/queue/job_commands.h \
	daemon/queue/job_record.h daemon/queue/job_record_read.c daemon/queue/job_record_write.c \
	daemon/queue/lifecycle.c daemon/queue/lifecycle.h \
	daemon/queue/outcome.c daemon/queue/outcome.h \
	daemon/queue/queue.c daemon/queue/queue.h \
	daemon/queue/queue_capture.c daemon/queue/queue_capture.h \
	daemon/queue/queue_commands.c daemon/queue/queue_commands.h \
	daemon/queue/queue_table.c daemon/queue/queue_table.h \
	daemon/queue/settings.h \
	daemon/queue/summary.c daemon/queue/summary.h \
	daemon/queue/sweep.c daemon/queue/sweep.h \
	daemon/queue/waiters.c daemon/queue/waiters.h \
	daemon/queue/window.c daemon/queue/window.h
