# Built only on request, by instructions.py, and by bench.py, which knows which peers are installed.
EXTRA_PROGRAMS += \
	tests/bench/dbus tests/bench/idle-clients tests/bench/isoport tests/bench/lockstep tests/bench/nats \
	tests/bench/overload tests/bench/redis tests/bench/socket tests/bench/zeromq \
	tests/bench/jobs-isoport tests/bench/jobs-jetstream tests/bench/jobs-redis \
	tests/bench/dbus-controller tests/bench/services-dbus tests/bench/services-isoport \
	tests/bench/topics-isoport tests/bench/topics-mosquitto tests/bench/topics-nats
CLEANFILES += $(EXTRA_PROGRAMS) tests/bench/actors.aot tests/bench/actors.so tests/bench/fake-clock.so \
	tests/bench/slow-disk.so
EXTRA_DIST += \
	tests/bench/actors tests/bench/processes/fake_clock.c \
	tests/bench/bench.py tests/bench/chart.py tests/bench/growth.py tests/bench/growth_cases.py \
	tests/bench/hosts.py tests/bench/instructions.py tests/bench/links.py tests/bench/measure.py \
	tests/bench/durable.py tests/bench/overload.py tests/bench/service_speed.py tests/bench/topic_speed.py \
	tests/bench/report.py tests/bench/rig.py tests/bench/table.py tests/bench/workloads.py

harness_sources = tests/bench/processes/harness.c tests/bench/processes/harness.h tests/bench/processes/peer.h
exchange_sources = $(harness_sources) tests/bench/processes/exchange.c
tests_bench_dbus_SOURCES = $(exchange_sources) tests/bench/processes/peer_dbus.c
tests_bench_dbus_LDADD = -lsystemd
tests_bench_nats_SOURCES = $(exchange_sources) tests/bench/processes/peer_nats.c
tests_bench_nats_LDADD = -lnats
tests_bench_redis_SOURCES = $(exchange_sources) tests/bench/processes/peer_redis.c
tests_bench_redis_LDADD = -lhiredis
tests_bench_socket_SOURCES = $(exchange_sources) tests/bench/processes/peer_socket.c
tests_bench_zeromq_SOURCES = $(exchange_sources) tests/bench/processes/peer_zeromq.c
tests_bench_zeromq_LDADD = -lzmq

jobs_sources = tests/bench/jobs/jobs.c tests/bench/jobs/job_queue.h
tests_bench_jobs_jetstream_SOURCES = $(jobs_sources) tests/bench/jobs/queue_jetstream.c
tests_bench_jobs_jetstream_LDADD = -lnats
tests_bench_jobs_redis_SOURCES = $(jobs_sources) tests/bench/jobs/queue_redis.c
tests_bench_jobs_redis_LDADD = -lhiredis

topics_sources = tests/bench/topics/topics.c tests/bench/topics/topic_client.h
tests_bench_topics_mosquitto_SOURCES = $(topics_sources) tests/bench/topics/client_mosquitto.c
tests_bench_topics_mosquitto_LDADD = -lmosquitto
tests_bench_topics_nats_SOURCES = $(topics_sources) tests/bench/topics/client_nats.c
tests_bench_topics_nats_LDADD = -lnats

# Linked to the shared library, as users' programs and the peers' are.
tests_bench_isoport_SOURCES = $(exchange_sources) tests/bench/processes/peer_isoport.c
tests_bench_isoport_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/client/lib
tests_bench_isoport_LDFLAGS = -no-install
tests_bench_isoport_LDADD = client/lib/libisoport.la
tests_bench_idle_clients_SOURCES = tests/bench/processes/idle_clients.c
tests_bench_idle_clients_CPPFLAGS = $(tests_bench_isoport_CPPFLAGS)
tests_bench_idle_clients_LDFLAGS = -no-install
tests_bench_idle_clients_LDADD = client/lib/libisoport.la
tests_bench_lockstep_SOURCES = tests/bench/processes/lockstep.c tests/bench/processes/peer.h
tests_bench_lockstep_CPPFLAGS = $(tests_bench_isoport_CPPFLAGS)
tests_bench_lockstep_LDFLAGS = -no-install
tests_bench_lockstep_LDADD = client/lib/libisoport.la
tests_bench_overload_SOURCES = tests/bench/processes/overload.c
tests_bench_overload_CPPFLAGS = $(tests_bench_isoport_CPPFLAGS)
tests_bench_overload_LDFLAGS = -no-install
tests_bench_overload_LDADD = client/lib/libisoport.la
tests_bench_jobs_isoport_SOURCES = $(jobs_sources) tests/bench/jobs/queue_isoport.c
tests_bench_jobs_isoport_CPPFLAGS = $(tests_bench_isoport_CPPFLAGS)
tests_bench_jobs_isoport_LDFLAGS = -no-install
tests_bench_jobs_isoport_LDADD = client/lib/libisoport.la
tests_bench_topics_isoport_SOURCES = $(topics_sources) tests/bench/topics/client_isoport.c
tests_bench_topics_isoport_CPPFLAGS = $(tests_bench_isoport_CPPFLAGS)
tests_bench_topics_isoport_LDFLAGS = -no-install
tests_bench_topics_isoport_LDADD = client/lib/libisoport.la

# The receiver on D-Bus maps a frame with libisoport's helper too, so that both do the same work.
services_sources = $(harness_sources) tests/bench/services/services.c tests/bench/services/service_client.h
tests_bench_services_isoport_SOURCES = $(services_sources) tests/bench/services/client_isoport.c
tests_bench_services_isoport_CPPFLAGS = $(tests_bench_isoport_CPPFLAGS)
tests_bench_services_isoport_LDFLAGS = -no-install
tests_bench_services_isoport_LDADD = client/lib/libisoport.la
tests_bench_services_dbus_SOURCES = $(services_sources) tests/bench/services/client_dbus.c
tests_bench_services_dbus_CPPFLAGS = $(tests_bench_isoport_CPPFLAGS)
tests_bench_services_dbus_LDFLAGS = -no-install
tests_bench_services_dbus_LDADD = client/lib/libisoport.la -lsystemd
tests_bench_dbus_controller_SOURCES = $(harness_sources) tests/bench/services/dbus_controller.c
tests_bench_dbus_controller_LDADD = -lsystemd

tests/bench/slow-disk.so: tests/modules/slow_disk.c
	$(AM_V_CCLD)$(MKDIR_P) tests/bench && $(CC) -O2 -shared -fPIC -o $@ $(srcdir)/tests/modules/slow_disk.c

tests/bench/fake-clock.so: tests/bench/processes/fake_clock.c
	$(AM_V_CCLD)$(MKDIR_P) tests/bench && $(COMPILE) -fvisibility=default -shared -fPIC $(LDFLAGS) \
		-o $@ $(srcdir)/tests/bench/processes/fake_clock.c

tests/bench/actors.so: tests/bench/actors/actors.c daemon/native/isoport-module.h proto/libproto.la
	$(AM_V_CCLD)$(MKDIR_P) tests/bench && $(COMPILE) -I$(top_srcdir)/daemon/native -shared -fPIC $(LDFLAGS) \
		-o $@ $(srcdir)/tests/bench/actors/actors.c proto/.libs/libproto.a

tests/bench/actors.aot: tests/bench/actors/actors.dart
	$(AM_V_GEN)$(MKDIR_P) tests/bench && \
	dart --suppress-analytics compile aot-snapshot --verbosity=error -o $@ $(srcdir)/tests/bench/actors/actors.dart
