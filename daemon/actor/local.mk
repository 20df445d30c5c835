isoportd_SOURCES += \
	daemon/actor/actor.c daemon/actor/actor.h \
	daemon/actor/broker.c daemon/actor/broker.h \
	daemon/actor/credentials.c daemon/actor/credentials.h \
	daemon/actor/dead_letter_log.c daemon/actor/dead_letter_log.h \
	daemon/actor/deferred.c daemon/actor/deferred.h \
	daemon/actor/descriptor.c daemon/actor/descriptor.h \
	daemon/actor/identifier.c daemon/actor/identifier.h \
	daemon/actor/interface.c daemon/actor/interface.h \
	daemon/actor/interface_check.c daemon/actor/interface_check.h \
	daemon/actor/mailbox.c daemon/actor/mailbox.h \
	daemon/actor/membership.h \
	daemon/actor/message.c daemon/actor/message.h \
	daemon/actor/method_counts.c daemon/actor/method_counts.h \
	daemon/actor/name.c daemon/actor/name.h \
	daemon/actor/observer.h \
	daemon/actor/port.c daemon/actor/port.h \
	daemon/actor/port_map.c daemon/actor/port_map.h \
	daemon/actor/stop_log.c daemon/actor/stop_log.h \
	daemon/actor/value.c daemon/actor/value.h
