#include "proxy/dns/message.h"

#include <stdio.h>
#include <string.h>

#include "base/cursor.h"
#include "base/memory.h"

enum {
    FLAG_RESPONSE = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_TRUNCATED = 0x0200,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    HEADER_SIZE = 12,
    CLASS_INTERNET = 1,
    MAX_LABEL = 63,
    POINTER_TO_QUESTION = 0xc00c,
    ANSWER_TTL = 60,
};

/* A query has only one name, so compression is refused. So is a label that contains a dot. */
static bool read_name(struct cursor *cursor, char name[HOST_MAX_NAME + 1], size_t *length)
{
    for (struct span label; (label = cursor_vector(cursor, 1).rest).length;) {
        if (label.length > MAX_LABEL || *length + label.length > HOST_MAX_NAME)
            return false;
        for (size_t i = 0; i < label.length; i++)
            name[(*length)++] = (char)(label.data[i] == '.' ? '?' : label.data[i]);
        name[(*length)++] = '.';
    }
    return true;
}

enum dns_code dns_parse(struct span message, struct dns_query *query)
{
    struct cursor cursor = {.rest = message};
    char name[HOST_MAX_NAME + 1];
    size_t length = 0;

    *query = (struct dns_query){0};
    query->id = (uint16_t)cursor_number(&cursor, 2);
    query->flags = (uint16_t)cursor_number(&cursor, 2);
    uint32_t questions = cursor_number(&cursor, 2);
    cursor_bytes(&cursor, 6);
    if (cursor.failed || (query->flags & FLAG_RESPONSE))
        return DNS_IGNORE;
    if (query->flags & FLAG_OPCODE)
        return DNS_NOT_IMPLEMENTED;

    struct span start = cursor.rest;
    bool named = read_name(&cursor, name, &length);
    uint32_t type = cursor_number(&cursor, 2);
    uint32_t class = cursor_number(&cursor, 2);
    if (questions != 1 || !named || cursor.failed)
        return DNS_MALFORMED;
    query->type = (uint16_t)type;
    query->question = span_first(start, start.length - cursor.rest.length);
    if (host_parse_ascii((struct span){.data = name, .length = length}, &query->host) ||
        query->host.address.family) {
        query->host = (struct host){0};
        return DNS_NO_SUCH_NAME;
    }
    return class == CLASS_INTERNET ? DNS_OK : DNS_NOT_IMPLEMENTED;
}

void dns_records_add(struct dns_records *records, uint16_t type, struct span data)
{
    buffer_add_number(&records->bytes, POINTER_TO_QUESTION, 2);
    buffer_add_number(&records->bytes, type, 2);
    buffer_add_number(&records->bytes, CLASS_INTERNET, 2);
    buffer_add_number(&records->bytes, ANSWER_TTL, 4);
    buffer_add_number(&records->bytes, data.length, 2);
    buffer_add_span(&records->bytes, data);
    records->count++;
}

void dns_write_records(struct buffer *out, const struct dns_query *query, enum dns_code code,
                       const struct dns_records *records, size_t most)
{
    bool fits = HEADER_SIZE + query->question.length + buffer_length(&records->bytes) <= most;
    unsigned flags = FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE | (fits ? 0 : FLAG_TRUNCATED) |
                     (query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED));

    buffer_add_number(out, query->id, 2);
    buffer_add_number(out, flags | (unsigned)code, 2);
    buffer_add_number(out, query->question.length > 0, 2);
    buffer_add_number(out, fits ? records->count : 0, 2);
    buffer_add_number(out, 0, 4); /* no authority or additional records */
    buffer_add_span(out, query->question);
    if (fits)
        buffer_add_span(out, buffer_span(&records->bytes));
}

void dns_write_answer(struct buffer *out, const struct dns_query *query, enum dns_code code,
                      const struct address *address)
{
    struct dns_records records = {0};

    if (address)
        dns_records_add(
            &records, DNS_TYPE_A,
            (struct span){.data = (const char *)address->bytes, .length = address_size(address)});
    dns_write_records(out, query, code, &records, DNS_MAX_DATAGRAM);
    buffer_free(&records.bytes);
}

const char *dns_type_name(uint16_t type, char text[DNS_TYPE_TEXT])
{
    static const char *const names[] = {
        [1] = "A",    [2] = "NS",    [5] = "CNAME", [6] = "SOA",   [12] = "PTR",  [15] = "MX",
        [16] = "TXT", [28] = "AAAA", [33] = "SRV",  [64] = "SVCB", [65] = "HTTPS"};

    if (type < COUNT(names) && names[type])
        return names[type];
    snprintf(text, DNS_TYPE_TEXT, "TYPE%u", type);
    return text;
}
