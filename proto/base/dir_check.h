/*
 * Whether another user could put files in a directory, or another directory in its place. ringd
 * sends requests to the sockets in its runtime directory, and runs the code in its cache and state
 * directories.
 *
 * The checks fail with RINGD_E_DENIED, naming `what` ("the state directory") and the remedy. They
 * go as far along the path as exists and can be seen, so a directory's maker checks it afterwards.
 */
#ifndef RD_DIR_CHECK_H
#define RD_DIR_CHECK_H

#include "proto/base/error.h"

/*
 * For a directory that may belong to another user's daemon: refuses one that anyone could have made
 * or could write in.
 */
int rd_dir_check_shared(const char *what, const char *dir, struct rd_error *err);

/*
 * The same, just before connecting. `unseen` gets the errno of a step that could not be seen, or 0.
 * If there is one, do not connect: anyone might make that step between the check and the
 * connection.
 */
int rd_dir_check_visible(const char *what, const char *dir, int *unseen, struct rd_error *err);

/* As rd_dir_check_shared(), and it is this user's, and no group with others in it may write. */
int rd_dir_check_own(const char *what, const char *dir, struct rd_error *err);

#endif
