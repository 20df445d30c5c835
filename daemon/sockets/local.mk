isoportd_SOURCES += \
	daemon/sockets/address.c daemon/sockets/address.h \
	daemon/sockets/bind.c \
	daemon/sockets/datagram.c \
	daemon/sockets/dial.c \
	daemon/sockets/driver.c daemon/sockets/driver.h \
	daemon/sockets/linger.c \
	daemon/sockets/operation.c \
	daemon/sockets/ownership.c \
	daemon/sockets/resolver.c daemon/sockets/resolver.h \
	daemon/sockets/socket.h \
	daemon/sockets/stream.c
