/* Payloads, as MessagePack and as packed structs, against random schemas and one of tensors. */
#include "proto/schema/codec.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/random_schema.h"

#define SCHEMAS 32
#define LIMIT 65536

static const struct rd_type *type_for(uint8_t choice)
{
    static struct rd_schema *schemas[SCHEMAS];
    struct rd_schema **schema = &schemas[choice % SCHEMAS];

    if (!*schema)
        *schema = random_schema(choice % SCHEMAS);
    return (*schema)->messages[choice / SCHEMAS % (*schema)->message_count].request;
}

static const struct rd_type *tensors(void)
{
    static const struct rd_field_spec fields[] = {
        {"a", .type = "tensor<i16>[n, ?<=3]"},
        {"b", .type = "tensor<bool>[n]"},
        {"c", .type = "tensor<f16>[]"},
    };
    static struct rd_schema *schema;
    struct rd_error err;

    if (!schema) {
        REQUIRE((schema = rd_schema_new()) && rd_schema_add_message(schema, "m", NULL, &err));
        for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
            REQUIRE(rd_struct_add_field(schema->messages[0].request, &fields[i], &err) == RINGD_OK);
        REQUIRE(rd_schema_finish(schema, &err) == RINGD_OK);
    }
    return schema->messages[0].request;
}

/* What is packed must pass the checks that the kernel makes, and be fit to send back. */
static void from_msgpack(const struct rd_type *type, const uint8_t *data, size_t size)
{
    static uint8_t packed[LIMIT];
    struct rd_buffer back = {0};
    struct rd_error err;
    size_t len;

    if (rd_codec_to_struct(type, data, size, packed, LIMIT, &len, &err)) {
        require_explained(&err);
        return;
    }
    REQUIRE(len <= LIMIT && rd_codec_check(type, packed, len, &err) == RINGD_OK);
    REQUIRE(rd_codec_to_msgpack(type, packed, len, &back, &err) == RINGD_OK);
    REQUIRE(rd_codec_to_struct(type, back.data, back.len, packed, LIMIT, &len, &err) == RINGD_OK);
    rd_buffer_free(&back);
}

static void from_packed(const struct rd_type *type, const uint8_t *data, size_t size)
{
    struct rd_buffer out = {0};
    struct rd_error err;
    int checked = rd_codec_check(type, data, size, &err);

    REQUIRE(rd_codec_to_msgpack(type, data, size, &out, &err) == checked);
    rd_buffer_free(&out);
}

/* The first byte chooses the type. The input also seeds a valid value, which it then damages. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;

    const struct rd_type *type = type_for(data[0]);
    struct rd_buffer value = {0};

    from_msgpack(type, data + 1, size - 1);
    from_packed(type, data + 1, size - 1);
    from_msgpack(tensors(), data + 1, size - 1);
    from_packed(tensors(), data + 1, size - 1);

    random_value(type, data[1], &value);
    for (size_t i = 2; i + 2 < size && i < 14 && value.len; i += 3)
        value.data[(data[i] | (size_t)data[i + 1] << 8) % value.len] = data[i + 2];
    from_msgpack(type, value.data, value.len);
    rd_buffer_free(&value);
    return 0;
}
