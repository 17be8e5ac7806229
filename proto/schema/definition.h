/* A schema under construction: private to the files that collect it and lay it out. */
#ifndef RD_DEFINITION_H
#define RD_DEFINITION_H

#include "proto/schema/types.h"

#define RD_TYPE_NAME_BYTES 320 /* an identifier, and every pair of brackets that can follow it */

/* A field as it was written, until its type can be looked up. */
struct rd_field_source {
    char *name;
    char *member;
    char *type;
    char *place;
    json_object *labels;
    bool has_offset;
    uint64_t offset;
};

struct rd_axes {
    struct rd_axis of[RD_MAX_RANK];
    char names[RD_MAX_RANK][RD_IDENTIFIER_MAX + 1];
};

/* A type that the schema owns: a struct, or an array, span or tensor made for a field. */
struct rd_definition {
    struct rd_type type; /* first, so that one pointer serves for both */
    struct rd_definition *next;
    struct rd_field *fields;
    struct rd_field_source *sources;
    struct rd_axes *axes;
    char *place;
    enum {
        RD_WRITTEN,
        RD_BEING_LAID_OUT,
        RD_LAID_OUT
    } progress;
    char name[];
};

/* A new, empty type that is freed with the schema, or NULL. */
struct rd_definition *rd_schema_define(struct rd_schema *schema, enum rd_kind kind,
                                       const char *name, const char *place, struct rd_error *err);

/* The tensor that `text` spells, complete but for its hash; or NULL. */
struct rd_definition *rd_define_tensor(struct rd_schema *schema, const char *text,
                                       struct rd_error *err);

/* The named struct, or NULL. */
struct rd_definition *rd_schema_struct(const struct rd_schema *schema, const char *name);

/* Puts `place`, unless NULL, in front of the error. Returns its status. */
int rd_error_locate(const char *place, struct rd_error *err);

#endif
