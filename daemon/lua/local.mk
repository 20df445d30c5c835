isoportd_SOURCES += \
	daemon/lua/api.c \
	daemon/lua/arguments.c daemon/lua/arguments.h \
	daemon/lua/async.c daemon/lua/async.h \
	daemon/lua/bytes.c daemon/lua/bytes.h \
	daemon/lua/closure.h \
	daemon/lua/closure_format.h \
	daemon/lua/closure_pack.c \
	daemon/lua/closure_unpack.c \
	daemon/lua/coroutine.c daemon/lua/coroutine.h \
	daemon/lua/collisions.c daemon/lua/collisions.h \
	daemon/lua/decode.c \
	daemon/lua/encode.c \
	daemon/lua/errors.c daemon/lua/errors.h \
	daemon/lua/event.c daemon/lua/event.h \
	daemon/lua/failure.c daemon/lua/failure.h \
	daemon/lua/fs.c daemon/lua/fs.h \
	daemon/lua/fs_operation.h \
	daemon/lua/fs_place.c daemon/lua/fs_place.h \
	daemon/lua/fs_queue.c daemon/lua/fs_queue.h \
	daemon/lua/fs_read.c daemon/lua/fs_read.h \
	daemon/lua/fs_write.c daemon/lua/fs_write.h \
	daemon/lua/grants_option.c daemon/lua/grants_option.h \
	daemon/lua/group.c daemon/lua/group.h \
	daemon/lua/handle.c daemon/lua/handle.h \
	daemon/lua/inbox.c daemon/lua/inbox.h \
	daemon/lua/insight.c daemon/lua/insight.h \
	daemon/lua/launcher.h \
	daemon/lua/library.c daemon/lua/library.h \
	daemon/lua/library_load.c \
	daemon/lua/library_parts.h \
	daemon/lua/library_sort.c \
	daemon/lua/library_stock.c \
	daemon/lua/library_string.c \
	daemon/lua/library_table.c \
	daemon/lua/messaging.c daemon/lua/messaging.h \
	daemon/lua/modules.c daemon/lua/modules.h \
	daemon/lua/net.c daemon/lua/net.h \
	daemon/lua/net_operation.c \
	daemon/lua/net_value.h \
	daemon/lua/object.c daemon/lua/object.h \
	daemon/lua/pattern.c daemon/lua/pattern.h \
	daemon/lua/print.c daemon/lua/print.h \
	daemon/lua/reload_hook.c daemon/lua/reload_hook.h \
	daemon/lua/reply.c daemon/lua/reply.h \
	daemon/lua/runtime.c daemon/lua/runtime.h \
	daemon/lua/scalars.c daemon/lua/scalars.h \
	daemon/lua/scratch.c daemon/lua/scratch.h \
	daemon/lua/script.h \
	daemon/lua/service_call.c daemon/lua/service_call.h \
	daemon/lua/shape.c daemon/lua/shape.h \
	daemon/lua/source.c daemon/lua/source.h \
	daemon/lua/spawn.c daemon/lua/spawn.h \
	daemon/lua/state.c daemon/lua/state.h \
	daemon/lua/timer.c daemon/lua/timer.h \
	daemon/lua/traceback.c daemon/lua/traceback.h \
	daemon/lua/trail.c daemon/lua/trail.h \
	daemon/lua/values.c daemon/lua/values.h

luametadir = $(pkgdatadir)/lua
dist_luameta_DATA = daemon/lua/meta/isoport.lua
luamodulemetadir = $(luametadir)/isoport
dist_luamodulemeta_DATA = daemon/lua/meta/isoport/fs.lua daemon/lua/meta/isoport/net.lua

# The parts that are written in Lua are compiled in: NAME.lua becomes the C string NAME_source.
lua_units = daemon/lua/futures.lua daemon/lua/zones.lua
nodist_isoportd_SOURCES = daemon/lua/units.c
CLEANFILES += daemon/lua/units.c
EXTRA_DIST += $(lua_units) tests/conformance

daemon/lua/units.c: $(lua_units)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && for unit in $(lua_units); do \
		echo "const char $$(basename $$unit .lua)_source[] ="; \
		sed 's/[\\"?]/\\&/g; s/.*/"&\\n"/' $(srcdir)/$$unit || exit; \
		echo ';'; \
	done >$@.new && mv $@.new $@
