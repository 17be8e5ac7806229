/* JSON text. What is accepted is one MessagePack value, which prints as JSON that reads the same.
 */
#include "proto/base/json.h"

#include "proto/base/json_write.h"
#include "proto/base/msgpack_reader.h"
#include "proto/base/text.h"
#include "tests/fuzz/fuzz.h"

/* False if it is refused. */
static bool rewrite(const void *text, size_t len, struct rd_buffer *out)
{
    struct rd_buffer packed = {0};
    struct rd_error err;
    bool accepted = !rd_json_to_msgpack(text, len, &packed, &err);

    if (accepted) {
        struct rd_reader reader = {packed.data, packed.len};
        msgpack_object value;

        REQUIRE(!rd_reader_next(&reader, &value, &err) && !rd_reader_skip(&reader, &value, &err));
        REQUIRE(!reader.left && packed.len <= 3 * len);
        REQUIRE(!rd_json_from_msgpack(packed.data, packed.len, out, &err));
    } else {
        require_explained(&err);
    }
    rd_buffer_free(&packed);
    return accepted;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct rd_buffer once = {0}, twice = {0};

    /* A string that is not UTF-8 prints as an array, which can be too deep, and is no key. */
    if (rewrite(data, size, &once) && rd_utf8_prefix((const char *)data, size) == size) {
        REQUIRE(rewrite(once.data, once.len, &twice));
        REQUIRE(once.len == twice.len && memcmp(once.data, twice.data, once.len) == 0);
    }
    rd_buffer_free(&once);
    rd_buffer_free(&twice);
    return 0;
}
