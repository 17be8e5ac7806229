/* A hash table of things by name. It allocates nothing, and has no lock of its own. */
#ifndef RD_BROKER_BASE_NAME_INDEX_H
#define RD_BROKER_BASE_NAME_INDEX_H

#include "daemon/abi/limits.h"

/* A member of what is indexed. */
struct rd_name_entry {
    const char *name;
    struct rd_name_entry *next;
};

/* All zeros is empty. */
struct rd_name_index {
    struct rd_name_entry *chains[RD_MAX_KERNELS];
};

/* `name` must stay as it is until the entry is removed. */
void rd_name_index_add(struct rd_name_index *index, struct rd_name_entry *entry, const char *name);
void rd_name_index_remove(struct rd_name_index *index, struct rd_name_entry *entry);

/* An entry with that name, and the next with the same; NULL if there is none. */
struct rd_name_entry *rd_name_index_find(const struct rd_name_index *index, const char *name);
struct rd_name_entry *rd_name_index_next(const struct rd_name_entry *entry);

#endif
