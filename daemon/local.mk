bin_PROGRAMS += isoportd
isoportd_SOURCES = daemon/main.c daemon/options.c daemon/options.h
isoportd_CFLAGS = $(AM_CFLAGS) $(WHOLE_PROGRAM_CFLAGS) $(CJSON_CFLAGS) $(EVENT_CFLAGS) $(LUA_CFLAGS)
isoportd_LDADD = proto/libproto.la $(CJSON_LIBS) $(EVENT_LIBS) $(LUA_LIBS) $(SQLITE_LIBS) -lm
