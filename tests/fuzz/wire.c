/* The binary parsers: a ClientHello, a DNS message, and the packet in a report of NFLOG. */
#include "base/cursor.h"
#include "proxy/dns/records.h"
#include "proxy/listen/nflog.h"
#include "proxy/tls/hello.h"
#include "tests/fuzz/fuzz.h"

enum {
    DNS_HEADER = 12,
    DNS_SMALL_DATAGRAM = 512
};

/* Writes a sound hello's message in records of another size, and returns how long it was. */
static size_t cut_anew(struct span wire, size_t size, struct buffer *out)
{
    struct cursor records = {.rest = wire};
    struct buffer message = {0};

    for (bool is_whole = false; !is_whole;) {
        cursor_bytes(&records, 3);
        buffer_add_span(&message, cursor_vector(&records, 2).rest);
        REQUIRE(!records.failed);
        struct cursor header = {.rest = span_after(buffer_span(&message), 1)};
        cursor_vector(&header, 3);
        is_whole = cursor_finished(&header);
    }
    size += buffer_length(&message) / HELLO_MAX_RECORDS;
    for (struct span rest = buffer_span(&message); rest.length; rest = span_after(rest, size)) {
        buffer_add_text(out, "\x16\3\1");
        buffer_add_number(out, span_first(rest, size).length, 2);
        buffer_add_span(out, span_first(rest, size));
    }
    buffer_free(&message);
    return wire.length - records.rest.length;
}

/* More bytes never change an answer, and neither do other records. */
bool fuzz_hello(struct span input)
{
    struct hello hello, other;
    struct buffer again = {0};
    enum hello_result result = hello_parse(input, &hello);
    enum hello_result early = hello_parse(span_first(input, input.length / 2), &other);

    REQUIRE(early == HELLO_PARTIAL || early == result);
    if (result != HELLO_COMPLETE)
        return false;
    if (hello.name.name[0])
        fuzz_require_normal(&hello.name);
    size_t length = cut_anew(input, fuzz_piece_size(input), &again);
    REQUIRE(hello_parse(span_first(input, length - 1), &other) == HELLO_PARTIAL);
    REQUIRE(hello_parse(buffer_span(&again), &other) == HELLO_COMPLETE);
    REQUIRE(host_equal(&hello.name, &other.name) && hello.has_ech == other.has_ech);
    buffer_free(&again);
    return true;
}

/* Records that are read from a name server's response read the same from our own answer. */
static bool check_records(struct span response, uint16_t type)
{
    static const char question[] = "\1a\4test\0\0\20\0\1";
    struct dns_query query = {.question = {.data = question, .length = sizeof(question) - 1}};
    struct dns_records first = {0}, second = {0};
    struct buffer stream = {0}, datagram = {0};
    bool has_records = !dns_records_read(response, type, &first) && first.count;

    if (has_records) {
        dns_write_records(&datagram, &query, DNS_OK, &first, DNS_MAX_DATAGRAM);
        dns_write_records(&stream, &query, DNS_OK, &first, UINT16_MAX);
        REQUIRE(buffer_length(&datagram) <= DNS_SMALL_DATAGRAM);
        REQUIRE(!dns_records_read(buffer_span(&stream), type, &second));
        REQUIRE(span_same(buffer_span(&first.bytes), buffer_span(&second.bytes)));
    }
    buffer_free(&first.bytes);
    buffer_free(&second.bytes);
    buffer_free(&stream);
    buffer_free(&datagram);
    return has_records;
}

static bool check_response(struct span response)
{
    bool has_srv = check_records(response, DNS_TYPE_SRV);
    bool has_txt = check_records(response, DNS_TYPE_TXT);

    return check_records(response, DNS_TYPE_MX) || has_srv || has_txt;
}

/* An answer echoes the query, fits any client's datagram, and would not be answered itself. */
bool fuzz_dns(struct span input)
{
    static const struct address synthetic = {.family = AF_INET, .bytes = {198, 18, 0, 2}};
    struct dns_query query, echo;
    struct buffer out = {0};
    char type[DNS_TYPE_TEXT];
    enum dns_code code = dns_parse(input, &query);

    if (code == DNS_IGNORE)
        return check_response(input);
    if (code == DNS_OK)
        fuzz_require_normal(&query.host);
    REQUIRE(!query.host.address.family);
    REQUIRE(span_is_name(span_of(dns_type_name(query.type, type))));
    dns_write_answer(&out, &query, code, code == DNS_OK ? &synthetic : NULL);
    struct span answer = buffer_span(&out);
    REQUIRE(answer.length <= DNS_SMALL_DATAGRAM);
    REQUIRE(span_same(span_first(answer, 2), span_first(input, 2)));
    REQUIRE(span_same(span_first(span_after(answer, DNS_HEADER), query.question.length),
                      span_first(span_after(input, DNS_HEADER), query.question.length)));
    REQUIRE(dns_parse(answer, &echo) == DNS_IGNORE);
    buffer_free(&out);
    return code == DNS_OK;
}

/* The addresses are where RFC 791 and RFC 8200 put them. */
bool fuzz_packet(struct span input)
{
    struct packet packet;

    if (!packet_parse(input, &packet))
        return false;
    const struct address *to = &packet.destination.address;
    size_t size = address_size(to), source = to->family == AF_INET ? 12 : 8;
    REQUIRE(packet.source.family == to->family && input.length >= source + 2 * size);
    REQUIRE(memcmp(packet.source.bytes, input.data + source, size) == 0);
    REQUIRE(memcmp(to->bytes, input.data + source + size, size) == 0);
    REQUIRE(!packet.destination.port || packet.protocol == IPPROTO_TCP ||
            packet.protocol == IPPROTO_UDP);
    return true;
}
