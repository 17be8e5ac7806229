/*
 * json-c values: their members, and their conversion to and from MessagePack.
 * As in json-c, NULL is JSON's null. Values returned are the caller's to json_object_put(); values
 * passed in stay the caller's.
 */
#ifndef RD_JSON_H
#define RD_JSON_H

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/base/buffer.h"
#include "proto/base/error.h"

#define RD_JSON_MAX_DEPTH 32

/* A boolean or a number as a MessagePack value. Anything else is nil. */
struct msgpack_object rd_json_scalar(json_object *value);

/* Appends `value` as MessagePack. */
void rd_json_pack(struct rd_buffer *out, json_object *value);

/*
 * Reads exactly one MessagePack value; no bytes at all are an empty map. A bin becomes a string if
 * it is text and an array of bytes if not, either of which a `bytes` field takes back. The result
 * can be a hundred times `len` in size, so bound untrusted input. Errors are RINGD_E_BAD_PAYLOAD.
 */
int rd_json_unpack(const void *data, size_t len, json_object **value, struct rd_error *err);

/*
 * Appends exactly one JSON value as MessagePack. An integer of more than 64 bits becomes a float,
 * which only a float field takes. Errors say where: RINGD_E_INVALID for bad syntax, and
 * RINGD_E_BAD_PAYLOAD for a number that no type can hold.
 */
int rd_json_to_msgpack(const char *text, size_t len, struct rd_buffer *out, struct rd_error *err);

/* The same, and then rd_json_unpack(). */
int rd_json_parse(const char *text, size_t len, json_object **value, struct rd_error *err);

/* The same for data whose reader has no types to go by, so that such an integer is refused. */
int rd_json_parse_untyped(const char *text, size_t len, json_object **value, struct rd_error *err);

/* `value` as text, which lives until `value` is changed, printed again or released. */
const char *rd_json_text(json_object *value, bool pretty);

/* ---- Members of an object, borrowed. One that is absent or of another type is `fallback`. ---- */

const char *rd_json_string(json_object *object, const char *key, const char *fallback);
uint64_t rd_json_u64(json_object *object, const char *key, uint64_t fallback);
int64_t rd_json_i64(json_object *object, const char *key, int64_t fallback);
bool rd_json_bool(json_object *object, const char *key, bool fallback);

/* The member if it is of that type, else NULL. */
json_object *rd_json_member(json_object *object, const char *key, json_type type);

/* An array's length; 0 for NULL and anything else, on which json-c would abort. */
size_t rd_json_length(json_object *array);

/* One key of a request. json_type_int means a whole number from 0 up, and takes 1.0 too. */
struct rd_json_key {
    const char *name;
    json_type type;
    bool required;
};

/*
 * Checks a caller's map against `keys`, which end with a NULL name, so that the getters above can
 * be trusted. An unknown, missing or mistyped key is a RINGD_E_BAD_PAYLOAD that names it.
 */
int rd_json_check(json_object *object, const struct rd_json_key *keys, struct rd_error *err);

/* Each adds or replaces a member. A NULL string is null. */
void rd_json_set_string(json_object *object, const char *key, const char *value);
void rd_json_set_u64(json_object *object, const char *key, uint64_t value);
void rd_json_set_i64(json_object *object, const char *key, int64_t value);
void rd_json_set_bool(json_object *object, const char *key, bool value);

#endif
