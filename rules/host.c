#include "rules/host.h"

#include <stdio.h>
#include <string.h>

#include <idn2.h>

enum {
    MAX_LABEL = 63,
    MAX_UNICODE_NAME = 4 * HOST_MAX_NAME
};

static bool is_ascii(struct span text)
{
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] & 0x80)
            return false;
    return true;
}

/* Some resolvers read a name that ends in such a label as an address: 127.1, 0x7f000001. */
static bool is_numeric(struct span label)
{
    bool hex = span_starts(label, "0x");

    for (size_t i = hex ? 2 : 0; i < label.length; i++)
        if (hex ? ascii_hex(label.data[i]) < 0 : !ascii_is_digit(label.data[i]))
            return false;
    return true;
}

static const char *parse_name(struct span text, struct host *host)
{
    if (text.length > HOST_MAX_NAME)
        return "the host name is longer than 253 characters";
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        if (c == '@')
            return "user info before a host is not accepted";
        if (!ascii_is_alnum(c) && c != '-' && c != '_' && c != '.')
            return "a host name may have only letters, digits, dots, hyphens and underscores";
        host->name[i] = ascii_lower(c);
    }
    host->name[text.length] = '\0';

    struct span rest = span_of(host->name);
    struct span label;
    for (bool more = true; more;) {
        more = span_cut(&rest, '.', &label);
        if (!label.length || label.length > MAX_LABEL)
            return "each part of a host name must have 1 to 63 characters";
    }
    return is_numeric(label) ? "an IPv4 address must be four decimal numbers without leading zeros"
                             : NULL;
}

const char *host_parse_ascii(struct span text, struct host *host)
{
    struct address address;

    host->address = (struct address){0};
    if (span_starts(text, "[")) {
        if (!span_ends(text, "]") ||
            !address_parse(span_after(span_first(text, text.length - 1), 1), &address) ||
            address.family != AF_INET6)
            return "only an IPv6 address without a zone may stand in brackets";
        host_from_address(host, &address);
        return NULL;
    }
    if (span_ends(text, "."))
        text.length--;
    if (!text.length)
        return "the host is empty";
    if (ascii_is_digit(text.data[0]) && address_parse(text, &address) &&
        address.family == AF_INET) {
        host_from_address(host, &address);
        return NULL;
    }
    return parse_name(text, host);
}

const char *host_parse(struct span text, struct host *host)
{
    static const char invalid[] = "the host is not a valid international domain name";

    if (is_ascii(text))
        return host_parse_ascii(text, host);

    char unicode[MAX_UNICODE_NAME + 1] = "";
    uint8_t *ascii = NULL;
    if (text.length > MAX_UNICODE_NAME || memchr(text.data, '\0', text.length))
        return invalid;
    memcpy(unicode, text.data, text.length);
    if (idn2_lookup_u8((uint8_t *)unicode, &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) !=
        IDN2_OK)
        return invalid;
    const char *problem = host_parse_ascii(span_of((char *)ascii), host);
    idn2_free(ascii);
    /* IDNA maps full-width digits to ASCII ones. An address that is spelled so is refused. */
    return !problem && host->address.family ? invalid : problem;
}

const char *host_cut_port(struct span *text, uint16_t *port)
{
    size_t skip = span_starts(*text, "[") ? span_find(*text, "]") : 0;
    size_t colon = skip + span_find(span_after(*text, skip), ":");
    struct span digits = span_after(*text, colon + 1);

    *port = 0;
    if (span_contains(*text, "@"))
        return "user info before a host is not accepted";
    if (colon == text->length)
        return NULL;
    if (span_contains(digits, ":"))
        return "an IPv6 address must stand in brackets";
    text->length = colon;
    return port_parse(digits, port) ? NULL : "the port must be a number from 1 to 65535";
}

const char *host_parse_authority(struct span text, struct host *host, uint16_t *port)
{
    const char *problem = host_cut_port(&text, port);

    return problem ? problem : host_parse(text, host);
}

void host_from_address(struct host *host, const struct address *address)
{
    host->address = *address;
    address_format(address, host->name);
}

bool host_equal(const struct host *a, const struct host *b)
{
    return strcmp(a->name, b->name) == 0;
}

const char *host_format(const struct host *host, uint16_t port, char text[AUTHORITY_TEXT])
{
    int length = host->address.family == AF_INET6
                     ? snprintf(text, AUTHORITY_TEXT, "[%.*s]", ADDRESS_TEXT, host->name)
                     : (int)(stpcpy(text, host->name) - text);

    if (port)
        snprintf(text + length, AUTHORITY_TEXT - (size_t)length, ":%u", port);
    return text;
}
