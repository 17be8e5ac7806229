/* The keys of a manifest that its kernel's description lacks. That has the tables of the rest. */
#include "daemon/compiler/manifest/internal.h"

/* Each table defines OWNER, the struct whose members are named like its keys. */
#define KEY(key, kind) .name = #key, .type = RD_KEY_##kind, .offset = offsetof(OWNER, key)

static const char *const param_types[] = {"int",  "float", "bool",  "word",
                                          "path", "ints",  "words", NULL};

#define OWNER struct rd_route_form
const struct rd_key rd_route_keys[] = {
    {KEY(to, STRING), .required = true},
    {KEY(fields, NODE)},
    {KEY(optional, BOOL)},
    {0},
};

const struct rd_key rd_publish_keys[] = {
    {KEY(topic, STRING), .required = true},
    {KEY(fields, NODE)},
    {0},
};
#undef OWNER

#define OWNER struct rd_param_form
const struct rd_key rd_param_keys[] = {
    {KEY(type, CHOICE), .choices = param_types},
    {.name = "default", .type = RD_KEY_NODE, .offset = offsetof(OWNER, default_value)},
    {KEY(min, NODE)},
    {KEY(max, NODE)},
    {KEY(choices, NODE)},
    {0},
};
#undef OWNER

#define OWNER struct rd_field_form
const struct rd_key rd_field_keys[] = {
    {KEY(type, STRING), .required = true},
    {.name = "default", .type = RD_KEY_NODE, .offset = offsetof(OWNER, default_value)},
    {KEY(offset, U64), .min = 0, .max = RD_MAX_TYPE_BYTES},
    {KEY(row_length, U32), .min = 1, .max = RD_MAX_TYPE_BYTES},
    {0},
};
