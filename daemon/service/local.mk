isoportd_SOURCES += \
	daemon/service/access.c daemon/service/access.h \
	daemon/service/access_revoke.c daemon/service/access_revoke.h \
	daemon/service/access_rights.c daemon/service/access_rights.h \
	daemon/service/client.c daemon/service/client.h \
	daemon/service/cluster_methods.c \
	daemon/service/cluster_view.h \
	daemon/service/config.c daemon/service/config.h \
	daemon/service/config_check.c daemon/service/config_check.h \
	daemon/service/config_cluster.c daemon/service/config_cluster.h \
	daemon/service/config_file.c daemon/service/config_file.h \
	daemon/service/config_folders.c daemon/service/config_folders.h \
	daemon/service/config_keys.c daemon/service/config_keys.h \
	daemon/service/config_node.c daemon/service/config_node.h \
	daemon/service/core.c daemon/service/core.h \
	daemon/service/description.c daemon/service/description.h \
	daemon/service/inspect_methods.c \
	daemon/service/instance.c daemon/service/instance.h \
	daemon/service/isolate_methods.c daemon/service/isolate_methods.h \
	daemon/service/launcher.c daemon/service/launcher.h \
	daemon/service/listing_methods.c \
	daemon/service/listing_page.c daemon/service/listing_page.h \
	daemon/service/listing_rows.c daemon/service/listing_rows.h \
	daemon/service/metrics.c daemon/service/metrics.h \
	daemon/service/params.c daemon/service/params.h \
	daemon/service/port_methods.c \
	daemon/service/reloader.c daemon/service/reloader.h \
	daemon/service/service.c daemon/service/service.h \
	daemon/service/settings.c daemon/service/settings.h \
	daemon/service/settings_report.c daemon/service/settings_report.h \
	daemon/service/supervisor.c daemon/service/supervisor.h \
	daemon/service/supervisor_methods.c \
	daemon/service/system_unit.c daemon/service/system_unit.h \
	daemon/service/tally.h \
	daemon/service/time_zone.c daemon/service/time_zone.h \
	daemon/service/trace_methods.c \
	daemon/service/user_namespace.c daemon/service/user_namespace.h \
	daemon/service/waits.c daemon/service/waits.h
