/*
 * Just enough of PEM and DER to say what is wrong with the operator's own files. Nothing that a
 * caller sends is decoded here, and nothing is trusted for having passed. Any thread.
 */
#include "daemon/broker/guard/certificate.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TAG_SEQUENCE 0x30
#define TAG_UTC_TIME 0x17
#define TAG_VERSION 0xa0

struct der {
    const uint8_t *data;
    size_t len;
    uint8_t tag;
};

/* Decodes the next block whose label ends so, for the caller to free, or returns NULL. */
static uint8_t *next_block(const char **pem, const char *label, size_t *len)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const char *at = strstr(*pem, label), *end = at ? strstr(at, "-----END") : NULL;
    uint8_t *bytes = end ? malloc((size_t)(end - at)) : NULL;
    unsigned bits = 0, held = 0;

    if (!bytes)
        return NULL;
    *len = 0;
    for (at += strlen(label); at < end; at++) {
        const char *digit = strchr(digits, *at);

        if (!digit)
            continue;
        bits = (bits << 6 | (unsigned)(digit - digits)) & 0xffff;
        held += 6;
        if (held >= 8) {
            held -= 8;
            bytes[(*len)++] = (uint8_t)(bits >> held);
        }
    }
    *pem = strchrnul(end, '\n');
    return bytes;
}

/* Takes the next element off `from`. One that is cut short is empty, as are all after it. */
static struct der take(struct der *from)
{
    size_t head = 2, len = from->len >= head ? from->data[1] : 0;
    struct der element = {0};

    if (len & 0x80) {
        head += len & 0x7f;
        len = 0;
        for (size_t i = 2; i < head && i < from->len; i++)
            len = len << 8 | from->data[i];
    }
    if (head > from->len || len > from->len - head) {
        from->len = 0;
        return element;
    }
    element = (struct der){from->data + head, len, from->data[0]};
    from->data += head + len;
    from->len -= head + len;
    return element;
}

static void find_parts(struct der file, struct der *dates, struct der *public_key)
{
    struct der certificate = take(&file), body = take(&certificate), key_info;

    if (take(&body).tag == TAG_VERSION)
        take(&body); /* serial number */
    take(&body);     /* signature algorithm */
    take(&body);     /* issuer */
    *dates = take(&body);
    take(&body); /* subject */
    key_info = take(&body);
    take(&key_info); /* algorithm */
    *public_key = take(&key_info);
}

static bool read_time(struct der element, time_t *time)
{
    const char *century = "";
    struct tm parts = {0};
    char text[32];

    if (!element.len || element.len > strlen("YYYYMMDDHHMMSSZ"))
        return false;
    if (element.tag == TAG_UTC_TIME)
        century = element.data[0] >= '5' ? "19" : "20";
    snprintf(text, sizeof text, "%s%.*s", century, (int)element.len, element.data);
    if (!strptime(text, "%Y%m%d%H%M%SZ", &parts))
        return false;
    *time = timegm(&parts);
    return true;
}

bool rd_certificate_next(const char **pem, struct rd_validity *validity)
{
    struct der dates, public_key;
    size_t len;
    uint8_t *bytes = next_block(pem, "BEGIN CERTIFICATE-----", &len);
    bool good;

    if (!bytes)
        return false;
    find_parts((struct der){.data = bytes, .len = len}, &dates, &public_key);
    good = read_time(take(&dates), &validity->from) && read_time(take(&dates), &validity->until);
    free(bytes);
    return good;
}

/* An RSA key's modulus, or a curve point's x. They follow a count of unused bits. */
static struct der mark_of(struct der public_key)
{
    struct der rest, numbers;

    if (public_key.len < 2)
        return (struct der){0};
    rest = (struct der){.data = public_key.data + 1, .len = public_key.len - 1};
    if (rest.data[0] != TAG_SEQUENCE)
        return (struct der){.data = rest.data + 1, .len = (rest.len - 1) / 2};
    numbers = take(&rest);
    return take(&numbers);
}

/*
 * A private key repeats its public half, in every format. Only a curve's key may leave it out,
 * which then is too short for a secret and a point of the mark's size.
 */
bool rd_certificate_has_other_key(const char *pem, const char *key)
{
    size_t len = 0, secret_len = 0;
    uint8_t *bytes = next_block(&pem, "BEGIN CERTIFICATE-----", &len);
    uint8_t *secret = next_block(&key, "PRIVATE KEY-----", &secret_len);
    struct der dates, public_key, mark;
    bool is_rsa, other;

    find_parts((struct der){.data = bytes, .len = len}, &dates, &public_key);
    mark = mark_of(public_key);
    is_rsa = mark.tag != 0;
    other = secret && mark.len && (is_rsa || secret_len > 3 * mark.len) &&
            !memmem(secret, secret_len, mark.data, mark.len);
    if (secret)
        explicit_bzero(secret, secret_len);
    free(secret);
    free(bytes);
    return other;
}

static size_t plain_length(const char *text)
{
    return strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789 -_.:/@*");
}

bool rd_certificate_name_is_valid(const char *name, size_t len)
{
    return len > 0 && len <= RD_CERTIFICATE_NAME_MAX && plain_length(name) == len;
}

/*
 * mbedTLS puts a backslash before a comma or an equals sign within a value. So neither "a, O=x" as
 * a name nor "CN=a" as an organisation reads as the name "a".
 */
void rd_certificate_name(const char *subject, char name[RD_CERTIFICATE_NAME_MAX + 1])
{
    size_t len = strcspn(subject, ",");

    *name = '\0';
    if (rd_certificate_name_is_valid(subject, len) && !strstr(subject, "CN="))
        snprintf(name, RD_CERTIFICATE_NAME_MAX + 1, "%.*s", (int)len, subject);
}
