/*
 * One kernel's folder of snapshots. Every change is lasting when it returns, and a death at any
 * moment leaves the newest good snapshot in its place. Any thread, one at a time.
 */
#ifndef RD_VAULT_H
#define RD_VAULT_H

#include <limits.h>

#include "daemon/snapshot/format.h"

#define RD_VAULTS_DIR "snapshots" /* within the state directory */

/* The files' names, by enum rd_slot; then NULL. */
extern const char *const rd_slot_names[];

struct rd_vault {
    char folder[PATH_MAX - 32];
};

struct rd_vault_path {
    char text[PATH_MAX];
};

int rd_vault_find(struct rd_vault *vault, const char *state_dir, const char *id,
                  struct rd_error *err);

struct rd_vault_path rd_vault_path(const struct rd_vault *vault, enum rd_slot slot);

/* False only if there is certainly no such file. */
bool rd_vault_has(const struct rd_vault *vault, enum rd_slot slot);

/* Whether there is state to start from. */
bool rd_vault_has_state(const struct rd_vault *vault);

/* Fails if there is none, although a stop has left its seal. */
int rd_vault_check_loss(const struct rd_vault *vault, struct rd_error *err);

/* Adds to the reason why the kernel cannot start from its snapshots how to do without them. */
int rd_vault_advise(const struct rd_vault *vault, struct rd_error *err);

/* ---- Adding a snapshot ---- */

/* Returns the descriptor of an empty draft, or a status. */
int rd_vault_begin(const struct rd_vault *vault, struct rd_error *err);

/*
 * The draft takes the slot, and what was there becomes `previous`. A checkpoint is both `latest`
 * and `checkpoint`. `fd` stays the caller's.
 */
int rd_vault_commit(const struct rd_vault *vault, int fd, enum rd_slot slot, struct rd_error *err);
void rd_vault_drop_draft(const struct rd_vault *vault);

/* ---- The seal says that no write has followed the snapshot with this stamp ---- */

int rd_vault_seal(const struct rd_vault *vault, const struct rd_snapshot_stamp *stamp,
                  struct rd_error *err);
bool rd_vault_is_sealed(const struct rd_vault *vault, const struct rd_snapshot_stamp *stamp);
int rd_vault_unseal(const struct rd_vault *vault, struct rd_error *err);

/* ---- Removing ---- */

/* Renames a damaged `latest`, which must not come to replace a good `previous`. */
int rd_vault_set_aside(const struct rd_vault *vault, struct rd_error *err);

int rd_vault_remove(const struct rd_vault *vault, enum rd_slot slot, struct rd_error *err);

/* Removes what a start would use, or with `all` the whole folder. */
int rd_vault_clear(const struct rd_vault *vault, bool all, struct rd_error *err);

#endif
