isoportd_SOURCES += \
	daemon/core/abroad.h \
	daemon/core/acquaintance.c daemon/core/acquaintance.h \
	daemon/core/admission.c daemon/core/admission.h \
	daemon/core/alarm.c daemon/core/alarm.h \
	daemon/core/arrival.c daemon/core/arrival.h \
	daemon/core/broker.c daemon/core/broker.h \
	daemon/core/call.c daemon/core/call.h \
	daemon/core/career.c daemon/core/career.h \
	daemon/core/cgroup.c daemon/core/cgroup.h \
	daemon/core/client.c daemon/core/client.h \
	daemon/core/clock.h \
	daemon/core/console.c daemon/core/console.h \
	daemon/core/control.c daemon/core/control.h \
	daemon/core/dead_letter.c daemon/core/dead_letter.h \
	daemon/core/endpoint.c daemon/core/endpoint.h \
	daemon/core/family.c daemon/core/family.h \
	daemon/core/grants.c daemon/core/grants.h \
	daemon/core/handler.c daemon/core/handler.h \
	daemon/core/handover.c daemon/core/handover.h \
	daemon/core/heap.c daemon/core/heap.h \
	daemon/core/history.c daemon/core/history.h \
	daemon/core/hub.c daemon/core/hub.h \
	daemon/core/insight.c daemon/core/insight.h \
	daemon/core/isolate.c daemon/core/isolate.h \
	daemon/core/ledger.c daemon/core/ledger.h \
	daemon/core/ledger_share.c \
	daemon/core/limits.c daemon/core/limits.h \
	daemon/core/lock.c daemon/core/lock.h \
	daemon/core/log.c daemon/core/log.h \
	daemon/core/mailbox.c daemon/core/mailbox.h \
	daemon/core/member.c daemon/core/member.h \
	daemon/core/member_index.c daemon/core/member_index.h \
	daemon/core/message.c daemon/core/message.h \
	daemon/core/meter.c daemon/core/meter.h \
	daemon/core/name.c daemon/core/name.h \
	daemon/core/notice.c daemon/core/notice.h \
	daemon/core/observe.c daemon/core/observe.h \
	daemon/core/occurrence.c daemon/core/occurrence.h \
	daemon/core/path.c daemon/core/path.h \
	daemon/core/pool.c daemon/core/pool.h \
	daemon/core/port.c daemon/core/port.h \
	daemon/core/port_map.c \
	daemon/core/post.c daemon/core/post.h \
	daemon/core/quota.c daemon/core/quota.h \
	daemon/core/random.c daemon/core/random.h \
	daemon/core/recycler.c daemon/core/recycler.h \
	daemon/core/redact.c daemon/core/redact.h \
	daemon/core/registration.c daemon/core/registration.h \
	daemon/core/reload.c daemon/core/reload.h \
	daemon/core/request.c daemon/core/request.h \
	daemon/core/sandbox.c daemon/core/sandbox.h \
	daemon/core/siphash.c daemon/core/siphash.h \
	daemon/core/socket.c daemon/core/socket.h \
	daemon/core/spawn.c \
	daemon/core/table.c daemon/core/table.h \
	daemon/core/tick.c \
	daemon/core/trace.c daemon/core/trace.h \
	daemon/core/trace_filter.c daemon/core/trace_filter.h \
	daemon/core/turn.c daemon/core/turn.h \
	daemon/core/value.c daemon/core/value.h \
	daemon/core/watch.c daemon/core/watch.h \
	daemon/core/worker.c daemon/core/worker.h
