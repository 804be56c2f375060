#include "rules/special.h"

#include "base/memory.h"

#define V4(a, b, c, d, bits)          \
    {                                 \
        {AF_INET, {a, b, c, d}}, bits \
    }
#define V6(bits, ...)                   \
    {                                   \
        {AF_INET6, {__VA_ARGS__}}, bits \
    }

/* The first range that holds an address decides. */
static const struct {
    struct range range;
    enum address_class class;
} CLASSES[] = {
    {V4(169, 254, 0, 0, 16), ADDRESS_METADATA},
    {V4(100, 100, 100, 200, 32), ADDRESS_METADATA}, /* Alibaba Cloud */
    {V4(168, 63, 129, 16, 32), ADDRESS_METADATA},   /* Azure */
    {V4(192, 0, 0, 192, 32), ADDRESS_METADATA},     /* Oracle Cloud */
    {V4(127, 0, 0, 0, 8), ADDRESS_LOOPBACK},
    {V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {V4(100, 64, 0, 0, 10), ADDRESS_PRIVATE},
    {V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE},
    {V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE},
    {V4(192, 0, 0, 9, 32), ADDRESS_PUBLIC},
    {V4(192, 0, 0, 10, 32), ADDRESS_PUBLIC},
    {V4(0, 0, 0, 0, 8), ADDRESS_RESERVED},
    {V4(192, 0, 0, 0, 24), ADDRESS_RESERVED},
    {V4(192, 0, 2, 0, 24), ADDRESS_RESERVED},
    {V4(192, 88, 99, 0, 24), ADDRESS_RESERVED},
    {V4(198, 18, 0, 0, 15), ADDRESS_RESERVED},
    {V4(198, 51, 100, 0, 24), ADDRESS_RESERVED},
    {V4(203, 0, 113, 0, 24), ADDRESS_RESERVED},
    {V4(224, 0, 0, 0, 3), ADDRESS_RESERVED},
    {V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},

    {V6(10, 0xfe, 0x80), ADDRESS_METADATA},
    {V6(64, 0xfd, 0x00, 0x0e, 0xc2), ADDRESS_METADATA}, /* AWS */
    {V6(64, 0xfd, 0x20, 0x00, 0xce), ADDRESS_METADATA}, /* Google Cloud */
    {V6(128, [15] = 1), ADDRESS_LOOPBACK},
    {V6(7, 0xfc), ADDRESS_PRIVATE},
    {V6(96, 0x00, 0x64, 0xff, 0x9b), ADDRESS_PUBLIC}, /* NAT64: the embedded address decides */
    {V6(128, 0x20, 0x01, 0x00, 0x01, [15] = 1), ADDRESS_PUBLIC},
    {V6(128, 0x20, 0x01, 0x00, 0x01, [15] = 2), ADDRESS_PUBLIC},
    {V6(128, 0x20, 0x01, 0x00, 0x01, [15] = 3), ADDRESS_PUBLIC},
    {V6(32, 0x20, 0x01, 0x00, 0x03), ADDRESS_PUBLIC},
    {V6(48, 0x20, 0x01, 0x00, 0x04, 0x01, 0x12), ADDRESS_PUBLIC},
    {V6(28, 0x20, 0x01, 0x00, 0x20), ADDRESS_PUBLIC},
    {V6(28, 0x20, 0x01, 0x00, 0x30), ADDRESS_PUBLIC},
    {V6(23, 0x20, 0x01), ADDRESS_RESERVED},
    {V6(32, 0x20, 0x01, 0x0d, 0xb8), ADDRESS_RESERVED},
    {V6(16, 0x20, 0x02), ADDRESS_RESERVED},
    {V6(20, 0x3f, 0xff), ADDRESS_RESERVED},
    {V6(3, 0x20), ADDRESS_PUBLIC}, /* the only block that is handed out for global unicast */
};

static const struct {
    struct range range;
    size_t offset;
    uint8_t inverted;
} EMBEDDINGS[] = {
    {V6(96, [10] = 0xff, 0xff), 12, 0},            /* mapped */
    {V6(96, [8] = 0xff, 0xff), 12, 0},             /* translated */
    {V6(96, 0), 12, 0},                            /* compatible */
    {V6(96, 0x00, 0x64, 0xff, 0x9b), 12, 0},       /* NAT64 */
    {V6(48, 0x00, 0x64, 0xff, 0x9b, 0, 1), 12, 0}, /* local NAT64 */
    {V6(16, 0x20, 0x02), 2, 0},                    /* 6to4 */
    {V6(32, 0x20, 0x01), 12, 0xff},                /* Teredo */
};

enum address_class special_class(const struct address *address)
{
    for (size_t i = 0; i < COUNT(CLASSES); i++)
        if (range_contains(&CLASSES[i].range, address))
            return CLASSES[i].class;
    return ADDRESS_RESERVED;
}

bool special_is_mapped(const struct address *address)
{
    static const struct range mapped = V6(96, [10] = 0xff, 0xff);

    return range_contains(&mapped, address);
}

bool special_embedded(const struct address *address, struct address *ipv4)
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
