/* The payloads of the broker's own messages, on the call, attach and admin sockets. */
#include "proto/json.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct rd_json_key keys[] = {
        {"kernel", json_type_string, true},
        {"capacity", json_type_int, false},
        {"reset_state", json_type_boolean, false},
        {"params", json_type_object, false},
        {0},
    };
    struct rd_buffer packed = {0};
    json_object *value, *again;
    struct rd_error err;

    if (rd_json_unpack(data, size, &value, &err)) {
        require_explained(&err);
        return 0;
    }
    if (rd_json_check(value, keys, &err))
        require_explained(&err);
    else
        REQUIRE(rd_json_string(value, "kernel", NULL));

    rd_json_pack(&packed, value);
    REQUIRE(rd_json_unpack(packed.data, packed.len, &again, &err) == RINGD_OK);
    json_object_put(again);
    json_object_put(value);
    rd_buffer_free(&packed);
    return 0;
}
