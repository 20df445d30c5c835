bin_PROGRAMS += isoport
isoport_SOURCES = \
	client/cli/base/arguments.c client/cli/base/arguments.h \
	client/cli/base/cli.c client/cli/base/cli.h \
	client/cli/base/clock.h \
	client/cli/base/command.h \
	client/cli/base/decode.h \
	client/cli/base/input.c client/cli/base/input.h \
	client/cli/base/paging.c client/cli/base/paging.h \
	client/cli/base/pattern_hints.c client/cli/base/pattern_hints.h \
	client/cli/base/signals.c client/cli/base/signals.h \
	client/cli/base/text.c client/cli/base/text.h \
	client/cli/inspect/inspect.c client/cli/inspect/inspect.h \
	client/cli/inspect/listing.c \
	client/cli/inspect/status.c \
	client/cli/inspect/store.c \
	client/cli/inspect/table.c client/cli/inspect/table.h \
	client/cli/isolates/control.c \
	client/cli/isolates/reload.c \
	client/cli/isolates/script.c client/cli/isolates/script.h \
	client/cli/messaging/call.c \
	client/cli/messaging/command_io.c client/cli/messaging/command_io.h \
	client/cli/messaging/describe.c \
	client/cli/messaging/job.c client/cli/messaging/job.h \
	client/cli/messaging/job_stream.c client/cli/messaging/job_stream.h \
	client/cli/messaging/listen.c \
	client/cli/messaging/named_port.c client/cli/messaging/named_port.h \
	client/cli/messaging/printer.c client/cli/messaging/printer.h \
	client/cli/messaging/receive.c \
	client/cli/messaging/send.c \
	client/cli/messaging/send_target.c client/cli/messaging/send_target.h \
	client/cli/messaging/serve.c \
	client/cli/messaging/subprocess.c client/cli/messaging/subprocess.h \
	client/cli/messaging/topics.c \
	client/cli/queues/backup.c \
	client/cli/queues/jobs.c \
	client/cli/queues/queue.c \
	client/cli/top/render.c client/cli/top/render.h \
	client/cli/top/sampler.c client/cli/top/sampler.h \
	client/cli/top/screen.h \
	client/cli/top/top.c \
	client/cli/top/view.c client/cli/top/view.h \
	client/cli/trace/consumer.c client/cli/trace/consumer.h \
	client/cli/trace/event.c client/cli/trace/event.h \
	client/cli/trace/events.c \
	client/cli/trace/graph.c \
	client/cli/trace/timeline.c client/cli/trace/timeline.h \
	client/cli/trace/trace.c \
	client/cli/main.c
isoport_CPPFLAGS = $(AM_CPPFLAGS) $(CJSON_CFLAGS)
# With libisoport linked in, the command runs from the build folder without libtool's wrapper script, and from
# any prefix without ldconfig.
isoport_LDFLAGS = -static
isoport_LDADD = client/lib/libisoport.la proto/libproto.la $(CJSON_LIBS)

if HAVE_NCURSES
isoport_SOURCES += client/cli/top/screen.c client/cli/top/screen_draw.c client/cli/top/screen_keys.c
isoport_CPPFLAGS += $(NCURSES_CFLAGS)
isoport_LDADD += $(NCURSES_LIBS)
endif
