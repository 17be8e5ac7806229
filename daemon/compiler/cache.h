/*
 * The disk cache. An image is named by the hash of its bytes, and an entry, named by the hash of
 * all that went into it, points to one. Files appear only by rename and are checked when read,
 * so compilers need no lock and damage costs one compilation.
 */
#ifndef RD_CACHE_H
#define RD_CACHE_H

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

/* True, with `image` filled in, if an undamaged entry exists. */
bool rd_cache_find(const struct rd_job *job, const struct rd_cache_key *key,
                   struct rd_image *image);

/* Saves a fresh image and sets its path. Drops what nobody has used for a month. */
int rd_cache_store(const struct rd_job *job, const struct rd_cache_key *key, struct rd_image *image,
                   struct rd_error *err);

#endif
