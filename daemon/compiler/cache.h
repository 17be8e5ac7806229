/*
 * The disk cache. An image, or any other file, is named by the hash of its bytes, and an
 * entry, named by the hash of all that went into an image, points to one. Files appear only by
 * rename and are checked when read, so damage costs one compilation.
 */
#ifndef RD_CACHE_H
#define RD_CACHE_H

#include "daemon/compiler/data_file.h"
#include "daemon/compiler/job.h"

struct rd_cache_key {
    char hex[33];
    bool complete; /* false if an #include could not be followed: such a key is never stored */
};

/*
 * key.c. The job must be planned. Adds to `headers`, unless it is NULL, the paths of the author's
 * headers that the key covers, as they are spelled.
 */
struct rd_cache_key rd_cache_key(const struct rd_job *job, struct rd_strings *headers);

void rd_hash_bytes(const void *data, size_t len, char hex[33]);

/*
 * Fills in `image` from an undamaged entry, or else compiles and saves it, and drops what nobody
 * has used for a month. Of processes that want one image at once, one compiles and the rest wait.
 */
int rd_cache_get(const struct rd_job *job, struct rd_image *image, struct rd_error *err);

/* The undamaged entry of that key, for the caller to put; or NULL. */
json_object *rd_cache_read_entry(struct rd_arena *arena, const char *cache_dir, const char *key);
int rd_cache_write_entry(struct rd_arena *arena, const char *cache_dir, const char *key,
                         json_object *entry, struct rd_error *err);

/* The path of the undamaged file of that name, or NULL. */
const char *rd_cache_find_file(struct rd_arena *arena, const char *cache_dir, const char *name);

/* Sets the size and digest of `file`, and gives the path of its copy in the cache, or NULL. */
const char *rd_cache_file(struct rd_arena *arena, const char *cache_dir, struct rd_data_file *file,
                          const char *extension, struct rd_error *err);

#endif
