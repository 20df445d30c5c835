isoportd_SOURCES += \
	daemon/lua/launcher.h \
	daemon/lua/api/api.c \
	daemon/lua/api/functions.h \
	daemon/lua/api/grants_option.c daemon/lua/api/grants_option.h \
	daemon/lua/api/handle.c daemon/lua/api/handle.h \
	daemon/lua/api/jobs.c \
	daemon/lua/api/messaging.c \
	daemon/lua/api/method_calls.c \
	daemon/lua/api/retained.c \
	daemon/lua/api/serve.c \
	daemon/lua/api/service_call.c \
	daemon/lua/api/spawn.c \
	daemon/lua/api/store.c \
	daemon/lua/api/values.c \
	daemon/lua/codec/arguments.c daemon/lua/codec/arguments.h \
	daemon/lua/codec/bytes.c daemon/lua/codec/bytes.h \
	daemon/lua/codec/closure.h \
	daemon/lua/codec/closure_format.h \
	daemon/lua/codec/closure_pack.c \
	daemon/lua/codec/closure_unpack.c \
	daemon/lua/codec/codec.h \
	daemon/lua/codec/collisions.c daemon/lua/codec/collisions.h \
	daemon/lua/codec/decode.c \
	daemon/lua/codec/descriptor_value.c daemon/lua/codec/descriptor_value.h \
	daemon/lua/codec/encode.c \
	daemon/lua/codec/scalars.c daemon/lua/codec/scalars.h \
	daemon/lua/codec/socket_value.c daemon/lua/codec/socket_value.h \
	daemon/lua/codec/value_path.c daemon/lua/codec/value_path.h \
	daemon/lua/event/async.c daemon/lua/event/async.h \
	daemon/lua/event/bug.c daemon/lua/event/bug.h \
	daemon/lua/event/coroutine.c daemon/lua/event/coroutine.h \
	daemon/lua/event/emit.c daemon/lua/event/emit.h \
	daemon/lua/event/event.c daemon/lua/event/event.h \
	daemon/lua/event/event_call.c daemon/lua/event/event_call.h \
	daemon/lua/event/failure.c daemon/lua/event/failure.h \
	daemon/lua/event/handler_scope.c daemon/lua/event/handler_scope.h \
	daemon/lua/event/on_cancel.c daemon/lua/event/on_cancel.h \
	daemon/lua/event/own_port.c daemon/lua/event/own_port.h \
	daemon/lua/event/params.c daemon/lua/event/params.h \
	daemon/lua/event/print.c daemon/lua/event/print.h \
	daemon/lua/event/received_job.c daemon/lua/event/received_job.h \
	daemon/lua/event/reply.h \
	daemon/lua/event/saturation.c daemon/lua/event/saturation.h \
	daemon/lua/event/stream_reader.c daemon/lua/event/stream_reader.h \
	daemon/lua/event/timer.c daemon/lua/event/timer.h \
	daemon/lua/io/fs.c daemon/lua/io/fs.h \
	daemon/lua/io/fs_guard.c daemon/lua/io/fs_guard.h \
	daemon/lua/io/fs_path.c daemon/lua/io/fs_path.h \
	daemon/lua/io/fs_queue.c daemon/lua/io/fs_queue.h \
	daemon/lua/io/fs_read.c \
	daemon/lua/io/fs_write.c \
	daemon/lua/io/net.c daemon/lua/io/net.h \
	daemon/lua/io/net_operation.c \
	daemon/lua/runtime/hooks.c daemon/lua/runtime/hooks.h \
	daemon/lua/runtime/introspection.c daemon/lua/runtime/introspection.h \
	daemon/lua/runtime/runtime.c daemon/lua/runtime/runtime.h \
	daemon/lua/stdlib/globals.c \
	daemon/lua/stdlib/library.h \
	daemon/lua/stdlib/load.c \
	daemon/lua/stdlib/modules.c daemon/lua/stdlib/modules.h \
	daemon/lua/stdlib/pattern.c daemon/lua/stdlib/pattern.h \
	daemon/lua/stdlib/sort.c \
	daemon/lua/stdlib/stock.c \
	daemon/lua/stdlib/string.c \
	daemon/lua/stdlib/table.c \
	daemon/lua/vm/errors.c daemon/lua/vm/errors.h \
	daemon/lua/vm/group.c daemon/lua/vm/group.h \
	daemon/lua/vm/object.c daemon/lua/vm/object.h \
	daemon/lua/vm/scratch.c daemon/lua/vm/scratch.h \
	daemon/lua/vm/script.c daemon/lua/vm/script.h \
	daemon/lua/vm/source.c daemon/lua/vm/source.h \
	daemon/lua/vm/table_kind.c daemon/lua/vm/table_kind.h \
	daemon/lua/vm/traceback.c daemon/lua/vm/traceback.h

luametadir = $(pkgdatadir)/lua
dist_luameta_DATA = daemon/lua/meta/isoport.lua
luamodulemetadir = $(luametadir)/isoport
dist_luamodulemeta_DATA = daemon/lua/meta/isoport/fs.lua daemon/lua/meta/isoport/net.lua \
	daemon/lua/meta/isoport/store.lua

# The parts that are written in Lua are compiled in: NAME.lua becomes the C string NAME_source.
lua_embedded = daemon/lua/event/futures.lua daemon/lua/event/zones.lua
nodist_isoportd_SOURCES = daemon/lua/embedded.c
CLEANFILES += daemon/lua/embedded.c
EXTRA_DIST += $(lua_embedded) tests/conformance

daemon/lua/embedded.c: $(lua_embedded)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && for file in $(lua_embedded); do \
		echo "const char $$(basename $$file .lua)_source[] ="; \
		sed 's/[\\"?]/\\&/g; s/.*/"&\\n"/' $(srcdir)/$$file || exit; \
		echo ';'; \
	done >$@.new && mv $@.new $@
