/* A hash table of things by name, with a chain for each hash. */
#include "daemon/broker/base/name_index.h"

#include <string.h>

#define XXH_INLINE_ALL /* so that nothing more is needed at run time */
#include <xxhash.h>

static size_t chain_of(const char *name)
{
    return XXH3_64bits(name, strlen(name)) % RD_MAX_KERNELS;
}

void rd_name_index_add(struct rd_name_index *index, struct rd_name_entry *entry, const char *name)
{
    struct rd_name_entry **chain = &index->chains[chain_of(name)];

    *entry = (struct rd_name_entry){name, *chain};
    *chain = entry;
}

void rd_name_index_remove(struct rd_name_index *index, struct rd_name_entry *entry)
{
    struct rd_name_entry **link = &index->chains[chain_of(entry->name)];

    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
}

static struct rd_name_entry *find_from(struct rd_name_entry *entry, const char *name)
{
    while (entry && strcmp(entry->name, name) != 0)
        entry = entry->next;
    return entry;
}

struct rd_name_entry *rd_name_index_find(const struct rd_name_index *index, const char *name)
{
    return find_from(index->chains[chain_of(name)], name);
}

struct rd_name_entry *rd_name_index_next(const struct rd_name_entry *entry)
{
    return find_from(entry->next, entry->name);
}
