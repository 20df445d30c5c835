bin_PROGRAMS += isoport
isoport_SOURCES = \
	client/cli/arguments.c client/cli/arguments.h \
	client/cli/clock.h \
	client/cli/command.h \
	client/cli/control.c client/cli/control.h \
	client/cli/events.c \
	client/cli/field.h \
	client/cli/follow.c client/cli/follow.h \
	client/cli/graph.c \
	client/cli/holder.c client/cli/holder.h \
	client/cli/input.c client/cli/input.h \
	client/cli/inspect.c client/cli/inspect.h \
	client/cli/job.c client/cli/job.h \
	client/cli/listing.c client/cli/listing.h \
	client/cli/main.c \
	client/cli/metrics.c \
	client/cli/occurrence.c client/cli/occurrence.h \
	client/cli/receive.c \
	client/cli/reload.c \
	client/cli/script.c client/cli/script.h \
	client/cli/send.c \
	client/cli/serve.c \
	client/cli/session.c client/cli/session.h \
	client/cli/signals.c client/cli/signals.h \
	client/cli/table.c client/cli/table.h \
	client/cli/task.c client/cli/task.h \
	client/cli/timeline.c client/cli/timeline.h \
	client/cli/top.c \
	client/cli/top_sampler.c client/cli/top_sampler.h \
	client/cli/top_screen.h \
	client/cli/top_text.c client/cli/top_text.h \
	client/cli/top_view.c client/cli/top_view.h \
	client/cli/trace.c
isoport_CPPFLAGS = $(AM_CPPFLAGS) $(CJSON_CFLAGS)
# With libisoport linked in, the command runs from the build folder without libtool's wrapper script, and from
# any prefix without ldconfig.
isoport_LDFLAGS = -static
isoport_LDADD = client/lib/libisoport.la proto/libproto.la $(CJSON_LIBS)

if HAVE_NCURSES
isoport_SOURCES += client/cli/top_draw.c client/cli/top_input.c client/cli/top_panel.h client/cli/top_screen.c
isoport_CPPFLAGS += $(NCURSES_CFLAGS)
isoport_LDADD += $(NCURSES_LIBS)
endif
