/*
 * One kernel's directory of snapshots. Any thread, one at a time.
 *
 * Each kind of snapshot has a fixed name. A new one is written to a *partial* file, synced, and
 * renamed into place; the one that it replaces is first linked as `previous`. So a death at any
 * moment leaves the newest good snapshot in its place. Every change is lasting when it returns.
 *
 * The *final mark* is a symbolic link that holds a snapshot's stamp. It says that no write followed
 * that snapshot, so a start from it keeps its epoch. It is removed before the kernel runs again.
 */
#ifndef RD_SNAPSHOT_DIR_H
#define RD_SNAPSHOT_DIR_H

#include <limits.h>

#include "daemon/storage/snapshot_format.h"

#define RD_SNAPSHOTS_DIR "snapshots" /* within the state directory */

/* The files' names, by enum rd_snapshot_kind; then NULL. */
extern const char *const rd_snapshot_names[];

struct rd_snapshot_dir {
    char folder[PATH_MAX - 32];
};

struct rd_snapshot_dir_path {
    char text[PATH_MAX];
};

int rd_snapshot_dir_find(struct rd_snapshot_dir *snapshots, const char *state_dir, const char *id,
                         struct rd_error *err);

struct rd_snapshot_dir_path rd_snapshot_dir_path(const struct rd_snapshot_dir *snapshots,
                                                 enum rd_snapshot_kind kind);

/* False only if there is certainly no such file. */
bool rd_snapshot_dir_has(const struct rd_snapshot_dir *snapshots, enum rd_snapshot_kind kind);

/* Whether there is state to start from. */
bool rd_snapshot_dir_has_state(const struct rd_snapshot_dir *snapshots);

/* Fails if there is none, although a stop has left the final mark. */
int rd_snapshot_dir_check_loss(const struct rd_snapshot_dir *snapshots, struct rd_error *err);

/* Adds to the reason why the kernel cannot start from its snapshots how to do without them. */
int rd_snapshot_dir_advise(const struct rd_snapshot_dir *snapshots, struct rd_error *err);

/* ---- Adding a snapshot ---- */

/* Returns the descriptor of an empty partial file, or a status. */
int rd_snapshot_dir_begin(const struct rd_snapshot_dir *snapshots, struct rd_error *err);

/*
 * Renames the partial file into place, and what was there becomes `previous`. A checkpoint is both
 * `latest` and `checkpoint`. `fd` stays the caller's.
 */
int rd_snapshot_dir_commit(const struct rd_snapshot_dir *snapshots, int fd,
                           enum rd_snapshot_kind kind, struct rd_error *err);
void rd_snapshot_dir_drop_partial(const struct rd_snapshot_dir *snapshots);

/* ---- The final mark ---- */

int rd_snapshot_dir_mark_final(const struct rd_snapshot_dir *snapshots,
                               const struct rd_snapshot_stamp *stamp, struct rd_error *err);
bool rd_snapshot_dir_is_final(const struct rd_snapshot_dir *snapshots,
                              const struct rd_snapshot_stamp *stamp);
int rd_snapshot_dir_unmark_final(const struct rd_snapshot_dir *snapshots, struct rd_error *err);

/* ---- The mark that its state may hold a part of a write ---- */

int rd_snapshot_dir_set_interrupted(const struct rd_snapshot_dir *snapshots, bool interrupted,
                                    struct rd_error *err);
bool rd_snapshot_dir_is_interrupted(const struct rd_snapshot_dir *snapshots);

/* ---- Removing ---- */

/* Renames a damaged `latest`, which must not come to replace a good `previous`. */
int rd_snapshot_dir_set_aside(const struct rd_snapshot_dir *snapshots, struct rd_error *err);

int rd_snapshot_dir_remove(const struct rd_snapshot_dir *snapshots, enum rd_snapshot_kind kind,
                           struct rd_error *err);

/* Removes what a start would use, or with `all` the whole folder. */
int rd_snapshot_dir_clear(const struct rd_snapshot_dir *snapshots, bool all, struct rd_error *err);

#endif
