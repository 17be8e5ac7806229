/*
 * Tables that tie the keys of a map to the members of a struct. One table serves to read the YAML
 * that people write (daemon/yaml), and to write and read the JSON that programs exchange.
 */
#ifndef RD_KEYS_H
#define RD_KEYS_H

#include "proto/base/json.h"

/* What a key holds, and the C type of its member. */
enum rd_key_type {
    RD_KEY_BOOL,   /* bool */
    RD_KEY_I32,    /* int32_t */
    RD_KEY_U32,    /* uint32_t */
    RD_KEY_U64,    /* uint64_t */
    RD_KEY_STRING, /* const char *, owned by the tree that was read */
    RD_KEY_CHOICE, /* int or an enum: the index in `choices` */
    RD_KEY_NODE,   /* const struct rd_yaml *, for the caller to read further; not in JSON */
    RD_KEY_OTHER,  /* none: the caller looks the key up; not in JSON */

    /* In YAML, these are left to the caller too. */
    RD_KEY_DOUBLE,  /* double */
    RD_KEY_TEXT,    /* char[size] */
    RD_KEY_STRINGS, /* const char **, which ends with NULL and is the caller's to free */
    RD_KEY_MAP,     /* a struct, with the table `keys` */
    RD_KEY_LIST,    /* an array of `size` bytes, each item as `item` says */
};

/* A table of these ends with a NULL name. */
struct rd_key {
    const char *name;
    enum rd_key_type type;
    size_t offset, size;
    const char *const *choices;
    const struct rd_key *keys, *item;

    /* For YAML. */
    int64_t min, max;
    bool required;
    bool not_in_yaml;
    bool by_caller; /* known, but left for the caller to look up */

    /* For JSON, where every key is required unless it says otherwise. */
    bool optional;     /* an older writer lacks it; the member then keeps its value */
    bool nullable;     /* null stands for a member of zeros */
    size_t count_at;   /* the offset of the unsigned that counts a list; 0 if it is always full */
    size_t present_at; /* the offset of the bool that says if the key is there; 0 if it always is */
};

/* Adds the members of the struct at `in` to `object`, and to the maps that it has already. */
void rd_keys_to_json(const struct rd_key *keys, const void *in, json_object *object);

/* Unknown keys are ignored. A missing or mistyped one is a RINGD_E_BAD_PAYLOAD that names it. */
int rd_keys_from_json(const struct rd_key *keys, json_object *object, void *out,
                      struct rd_error *err);

/* The same for a member that the caller reads further. It is borrowed. */
int rd_json_require(json_object *object, const char *key, json_type type, json_object **value,
                    struct rd_error *err);

#endif
