isoportd_SOURCES += \
	daemon/service/broker_setup.c daemon/service/broker_setup.h \
	daemon/service/builder.h \
	daemon/service/client.c daemon/service/client.h \
	daemon/service/cluster_ops.h \
	daemon/service/launcher.h \
	daemon/service/params.c daemon/service/params.h \
	daemon/service/service.h \
	daemon/service/access/access.c daemon/service/access/access.h \
	daemon/service/access/calls.c daemon/service/access/calls.h \
	daemon/service/access/revocation.c daemon/service/access/revocation.h \
	daemon/service/access/rights.c daemon/service/access/rights.h \
	daemon/service/access/user_namespace.c daemon/service/access/user_namespace.h \
	daemon/service/config/after.c daemon/service/config/after.h \
	daemon/service/config/cluster.c daemon/service/config/cluster.h \
	daemon/service/config/config.c daemon/service/config/config.h \
	daemon/service/config/entries.c daemon/service/config/entries.h \
	daemon/service/config/field.c daemon/service/config/field.h \
	daemon/service/config/file.c daemon/service/config/file.h \
	daemon/service/config/folders.c daemon/service/config/folders.h \
	daemon/service/config/keys.c daemon/service/config/keys.h \
	daemon/service/config/load.c \
	daemon/service/config/programs.c daemon/service/config/programs.h \
	daemon/service/config/queues.c daemon/service/config/queues.h \
	daemon/service/config/rules.c daemon/service/config/rules.h \
	daemon/service/inspect/describe.c daemon/service/inspect/describe.h \
	daemon/service/inspect/job_listing.c daemon/service/inspect/job_listing.h \
	daemon/service/inspect/listing.c daemon/service/inspect/listing.h \
	daemon/service/inspect/listing_rows.c \
	daemon/service/inspect/program_rows.c daemon/service/inspect/program_rows.h \
	daemon/service/inspect/queue_rows.c daemon/service/inspect/queue_rows.h \
	daemon/service/inspect/wait_graph.c daemon/service/inspect/wait_graph.h \
	daemon/service/methods/backup.c \
	daemon/service/methods/inspect.c \
	daemon/service/methods/isolates.c \
	daemon/service/methods/listings.c \
	daemon/service/methods/methods.c daemon/service/methods/methods.h \
	daemon/service/methods/metrics.c \
	daemon/service/methods/nodes.c \
	daemon/service/methods/ports.c \
	daemon/service/methods/queues.c \
	daemon/service/methods/stores.c \
	daemon/service/methods/supervisor.c \
	daemon/service/methods/trace.c \
	daemon/service/settings/check.c daemon/service/settings/check.h \
	daemon/service/settings/settings.c daemon/service/settings/settings.h \
	daemon/service/settings/system_unit.c daemon/service/settings/system_unit.h \
	daemon/service/settings/time_zone.c daemon/service/settings/time_zone.h \
	daemon/service/supervisor/entry.c daemon/service/supervisor/entry.h \
	daemon/service/supervisor/external_entry.c \
	daemon/service/supervisor/isolate_entry.c \
	daemon/service/supervisor/kinds.h \
	daemon/service/supervisor/programs.c daemon/service/supervisor/programs.h \
	daemon/service/supervisor/reloader.c daemon/service/supervisor/reloader.h \
	daemon/service/supervisor/stop_order.c daemon/service/supervisor/stop_order.h \
	daemon/service/supervisor/supervisor.c daemon/service/supervisor/supervisor.h
