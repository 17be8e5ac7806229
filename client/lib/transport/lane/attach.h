/* Questions to the broker over attach.sock. Plain system calls: no thread, and safe after fork. */
#ifndef RD_ATTACH_H
#define RD_ATTACH_H

#include "proto/base/json.h"
#include "proto/base/packet.h"

/*
 * Connects to the daemon whose public directory is `dir`, and returns the socket or a status.
 * A directory that is not safe is RINGD_E_DENIED.
 * RINGD_E_UNSUPPORTED means that the directory has a call socket but no attach socket.
 * With a deadline of 0, the socket never blocks.
 */
int rd_attach_connect(const char *dir, uint64_t deadline, struct rd_error *err);

/* Put *reply whatever the status. `fds` may be NULL, and holds nothing after a failure. */
int rd_attach_ask(int socket, const char *type, json_object *payload, uint64_t deadline,
                  json_object **reply, struct rd_fds *fds, struct rd_error *err);

/* Its two halves. */
int rd_attach_send(int socket, const char *type, json_object *payload, struct rd_error *err);
int rd_attach_receive(int socket, const char *type, uint64_t deadline, json_object **reply,
                      struct rd_fds *fds, struct rd_error *err);

#endif
