include_HEADERS += proto/isoport-errors.h
noinst_LTLIBRARIES += proto/libproto.la
proto_libproto_la_SOURCES = \
	proto/buffer.c proto/buffer.h \
	proto/descriptor.c proto/descriptor.h \
	proto/fault.c proto/fault.h \
	proto/frame.h \
	proto/glob_match.c proto/glob_match.h \
	proto/json.h proto/json/object.c proto/json/object.h proto/json/read.c \
	proto/json/scan.c proto/json/scan.h proto/json/write.c \
	proto/list.h \
	proto/pid_socket.c proto/pid_socket.h \
	proto/query.c proto/query.h \
	proto/reader.c proto/reader.h proto/reader_inline.h \
	proto/ring.c proto/ring.h \
	proto/sealed.c proto/sealed.h \
	proto/size.h \
	proto/socket_path.c proto/socket_path.h \
	proto/spin_budget.c proto/spin_budget.h \
	proto/units.c proto/units.h \
	proto/utf8.c proto/utf8.h \
	proto/validate.c proto/validate.h \
	proto/writer.h
