isoportd_SOURCES += \
	daemon/isolate/answer.h \
	daemon/isolate/console.c daemon/isolate/console.h \
	daemon/isolate/control.c daemon/isolate/control.h \
	daemon/isolate/end.c daemon/isolate/end.h \
	daemon/isolate/endpoint.c daemon/isolate/endpoint.h \
	daemon/isolate/grants.c daemon/isolate/grants.h \
	daemon/isolate/handler_error.c daemon/isolate/handler_error.h \
	daemon/isolate/introspection.c daemon/isolate/introspection.h \
	daemon/isolate/isolate.c daemon/isolate/isolate.h \
	daemon/isolate/kill_queue.c daemon/isolate/kill_queue.h \
	daemon/isolate/memory.c daemon/isolate/memory.h \
	daemon/isolate/names.c daemon/isolate/names.h \
	daemon/isolate/reload.c daemon/isolate/reload.h \
	daemon/isolate/restart_stats.c daemon/isolate/restart_stats.h \
	daemon/isolate/run.c daemon/isolate/run.h \
	daemon/isolate/socket.c daemon/isolate/socket.h \
	daemon/isolate/spawn.c daemon/isolate/spawn.h \
	daemon/isolate/tree.c daemon/isolate/tree.h
