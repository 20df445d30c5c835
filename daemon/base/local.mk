isoportd_SOURCES += \
	daemon/base/atomic.h \
	daemon/base/block_cache.c daemon/base/block_cache.h \
	daemon/base/clock.h \
	daemon/base/held_blocks.c daemon/base/held_blocks.h \
	daemon/base/lock.c daemon/base/lock.h \
	daemon/base/lock_order.c daemon/base/lock_order.h \
	daemon/base/log.c daemon/base/log.h \
	daemon/base/log_output.c daemon/base/log_output.h \
	daemon/base/pqueue.c daemon/base/pqueue.h \
	daemon/base/random.c daemon/base/random.h \
	daemon/base/redact.c daemon/base/redact.h \
	daemon/base/siphash.c daemon/base/siphash.h \
	daemon/base/spelling.c daemon/base/spelling.h \
	daemon/base/table.c daemon/base/table.h \
	daemon/base/text_list.c daemon/base/text_list.h \
	daemon/base/thread.h
