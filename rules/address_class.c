#include "rules/address_class.h"

#include "base/memory.h"

#define V4(a, b, c, d, length) \
    {.first = {.family = AF_INET, .bytes = {a, b, c, d}}, .bits = (length)}
#define V6(length, ...) {.first = {.family = AF_INET6, .bytes = {__VA_ARGS__}}, .bits = (length)}

/* The first range that contains an address decides its class. */
static const struct {
    struct range range;
    enum address_class class;
} CLASSES[] = {
    {.range = V4(169, 254, 0, 0, 16), .class = ADDRESS_METADATA},
    {.range = V4(100, 100, 100, 200, 32), .class = ADDRESS_METADATA}, /* Alibaba Cloud */
    {.range = V4(168, 63, 129, 16, 32), .class = ADDRESS_METADATA},   /* Azure */
    {.range = V4(192, 0, 0, 192, 32), .class = ADDRESS_METADATA},     /* Oracle Cloud */
    {.range = V4(127, 0, 0, 0, 8), .class = ADDRESS_LOOPBACK},
    {.range = V4(10, 0, 0, 0, 8), .class = ADDRESS_PRIVATE},
    {.range = V4(100, 64, 0, 0, 10), .class = ADDRESS_PRIVATE},
    {.range = V4(172, 16, 0, 0, 12), .class = ADDRESS_PRIVATE},
    {.range = V4(192, 168, 0, 0, 16), .class = ADDRESS_PRIVATE},
    {.range = V4(192, 0, 0, 9, 32), .class = ADDRESS_PUBLIC},
    {.range = V4(192, 0, 0, 10, 32), .class = ADDRESS_PUBLIC},
    {.range = V4(0, 0, 0, 0, 8), .class = ADDRESS_RESERVED},
    {.range = V4(192, 0, 0, 0, 24), .class = ADDRESS_RESERVED},
    {.range = V4(192, 0, 2, 0, 24), .class = ADDRESS_RESERVED},
    {.range = V4(192, 88, 99, 0, 24), .class = ADDRESS_RESERVED},
    {.range = V4(198, 18, 0, 0, 15), .class = ADDRESS_RESERVED},
    {.range = V4(198, 51, 100, 0, 24), .class = ADDRESS_RESERVED},
    {.range = V4(203, 0, 113, 0, 24), .class = ADDRESS_RESERVED},
    {.range = V4(224, 0, 0, 0, 3), .class = ADDRESS_RESERVED},
    {.range = V4(0, 0, 0, 0, 0), .class = ADDRESS_PUBLIC},

    {.range = V6(10, 0xfe, 0x80), .class = ADDRESS_METADATA},
    {.range = V6(64, 0xfd, 0x00, 0x0e, 0xc2), .class = ADDRESS_METADATA}, /* AWS */
    {.range = V6(64, 0xfd, 0x20, 0x00, 0xce), .class = ADDRESS_METADATA}, /* Google Cloud */
    {.range = V6(128, [15] = 1), .class = ADDRESS_LOOPBACK},
    {.range = V6(7, 0xfc), .class = ADDRESS_PRIVATE},
    {.range = V6(96, 0x00, 0x64, 0xff, 0x9b),
     .class = ADDRESS_PUBLIC}, /* NAT64: the embedded address decides */
    {.range = V6(128, 0x20, 0x01, 0x00, 0x01, [15] = 1), .class = ADDRESS_PUBLIC},
    {.range = V6(128, 0x20, 0x01, 0x00, 0x01, [15] = 2), .class = ADDRESS_PUBLIC},
    {.range = V6(128, 0x20, 0x01, 0x00, 0x01, [15] = 3), .class = ADDRESS_PUBLIC},
    {.range = V6(32, 0x20, 0x01, 0x00, 0x03), .class = ADDRESS_PUBLIC},
    {.range = V6(48, 0x20, 0x01, 0x00, 0x04, 0x01, 0x12), .class = ADDRESS_PUBLIC},
    {.range = V6(28, 0x20, 0x01, 0x00, 0x20), .class = ADDRESS_PUBLIC},
    {.range = V6(28, 0x20, 0x01, 0x00, 0x30), .class = ADDRESS_PUBLIC},
    {.range = V6(23, 0x20, 0x01), .class = ADDRESS_RESERVED},
    {.range = V6(32, 0x20, 0x01, 0x0d, 0xb8), .class = ADDRESS_RESERVED},
    {.range = V6(16, 0x20, 0x02), .class = ADDRESS_RESERVED},
    {.range = V6(20, 0x3f, 0xff), .class = ADDRESS_RESERVED},
    {.range = V6(3, 0x20),
     .class = ADDRESS_PUBLIC}, /* the only block that is handed out for global unicast */
};

/* IPv6 ranges that embed an IPv4 address: at which byte, and with which bits inverted. */
static const struct {
    struct range range;
    size_t offset;
    uint8_t inverted;
} EMBEDDINGS[] = {
    {.range = V6(96, [10] = 0xff, 0xff), .offset = 12, .inverted = 0},            /* mapped */
    {.range = V6(96, [8] = 0xff, 0xff), .offset = 12, .inverted = 0},             /* translated */
    {.range = V6(96, 0), .offset = 12, .inverted = 0},                            /* compatible */
    {.range = V6(96, 0x00, 0x64, 0xff, 0x9b), .offset = 12, .inverted = 0},       /* NAT64 */
    {.range = V6(48, 0x00, 0x64, 0xff, 0x9b, 0, 1), .offset = 12, .inverted = 0}, /* local NAT64 */
    {.range = V6(16, 0x20, 0x02), .offset = 2, .inverted = 0},                    /* 6to4 */
    {.range = V6(32, 0x20, 0x01), .offset = 12, .inverted = 0xff},                /* Teredo */
};

enum address_class address_classify(const struct address *address)
{
    for (size_t i = 0; i < COUNT(CLASSES); i++)
        if (range_contains(&CLASSES[i].range, address))
            return CLASSES[i].class;
    return ADDRESS_RESERVED;
}

bool address_is_ipv4_mapped(const struct address *address)
{
    static const struct range mapped = V6(96, [10] = 0xff, 0xff);

    return range_contains(&mapped, address);
}

bool address_embedded_ipv4(const struct address *address, struct address *ipv4)
{
    if (address->family != AF_INET6 || address_is_loopback(address) ||
        address_is_unspecified(address))
        return false;
    for (size_t i = 0; i < COUNT(EMBEDDINGS); i++) {
        if (!range_contains(&EMBEDDINGS[i].range, address))
            continue;
        *ipv4 = address_from_bytes(AF_INET, address->bytes + EMBEDDINGS[i].offset);
        for (size_t j = 0; j < 4; j++)
            ipv4->bytes[j] ^= EMBEDDINGS[i].inverted;
        return true;
    }
    return false;
}
