/* The daemon's sockets without a library, for callers that do what no library would. */
#ifndef RD_TEST_RAW_SOCKET_H
#define RD_TEST_RAW_SOCKET_H

#include "proto/base/packet.h"
#include "tests/system/harness/wire_client.h"

/* A connection to a socket in the runtime directory that has said nothing yet. */
int connect_to(const char *name, int type);

/* One to the call socket that has been through NNG's handshake. */
int raw_dial(void);

/* Sends an NNG message. Returns false if the daemon has hung up. */
bool raw_send(int fd, struct bytes message, uint32_t number);

/* Takes the next reply, which lasts until the next call. Returns false at the connection's end. */
bool raw_receive(int fd, struct bytes *message, uint32_t *number);

/* Whether the daemon has closed its end, however much is left to read. */
bool is_hung_up(int fd);

/* For attach.sock: a request for a lane, and one packet's answer. `fds` may be NULL. */
struct bytes attach_frame(const char *kernel, unsigned version);
struct frame ask_by_packet(int fd, struct bytes packet, struct rd_fds *fds);

int descriptors_of(pid_t process);

#endif
