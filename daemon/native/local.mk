include_HEADERS += daemon/native/isoport-module.h

# Not an archive, from which the linker would drop what only modules call. All but isom_* is hidden.
isoportd_SOURCES += \
	daemon/native/control.c \
	daemon/native/crash.c daemon/native/crash.h \
	daemon/native/descriptors.c daemon/native/descriptors.h \
	daemon/native/error.c daemon/native/error.h \
	daemon/native/event.c daemon/native/event.h \
	daemon/native/jobs.c daemon/native/jobs.h \
	daemon/native/launcher.h \
	daemon/native/memory.c daemon/native/memory.h \
	daemon/native/module.c daemon/native/module.h \
	daemon/native/params.c daemon/native/params.h \
	daemon/native/ports.c daemon/native/ports.h \
	daemon/native/reply.c daemon/native/reply.h \
	daemon/native/retained.c daemon/native/retained.h \
	daemon/native/runtime.c daemon/native/runtime.h \
	daemon/native/self.h \
	daemon/native/send.c \
	daemon/native/service.c \
	daemon/native/stream.c daemon/native/stream.h \
	daemon/native/ticket.c daemon/native/ticket.h
isoportd_LDFLAGS = -export-dynamic
isoportd_LDADD += -ldl

EXTRA_DIST += tests/modules
