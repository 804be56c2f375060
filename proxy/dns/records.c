#include "proxy/dns/records.h"

#include <ares.h>

static const char TOO_LARGE[] = "its records have over 16 KiB";

/* The root name means that a domain has no such service. It comes as an empty text. */
static bool add_name(struct buffer *data, const char *text)
{
    struct host host = {0};

    if (text[0] && (host_parse_ascii(span_of(text), &host) || host.address.family))
        return false;
    for (struct span rest = span_of(host.name), label; rest.length;) {
        span_cut(&rest, '.', &label);
        buffer_add_number(data, label.length, 1);
        buffer_add_span(data, label);
    }
    buffer_add_byte(data, 0);
    return true;
}

/* Compressed names grow when they are written out, so this stops just beyond the limit. */
static void add_record(struct dns_records *records, uint16_t type, struct buffer *data)
{
    if (buffer_length(&records->bytes) <= DNS_MAX_RECORD_BYTES)
        dns_records_add(records, type, buffer_span(data));
    buffer_free(data);
}

static int read_srv(const unsigned char *bytes, int length, struct dns_records *records)
{
    struct ares_srv_reply *all = NULL;
    int status = ares_parse_srv_reply(bytes, length, &all);

    for (const struct ares_srv_reply *one = all; one; one = one->next) {
        struct buffer data = {0};
        buffer_add_number(&data, one->priority, 2);
        buffer_add_number(&data, one->weight, 2);
        buffer_add_number(&data, one->port, 2);
        if (add_name(&data, one->host))
            add_record(records, DNS_TYPE_SRV, &data);
        buffer_free(&data);
    }
    ares_free_data(all);
    return status;
}

static int read_mx(const unsigned char *bytes, int length, struct dns_records *records)
{
    struct ares_mx_reply *all = NULL;
    int status = ares_parse_mx_reply(bytes, length, &all);

    for (const struct ares_mx_reply *one = all; one; one = one->next) {
        struct buffer data = {0};
        buffer_add_number(&data, one->priority, 2);
        if (add_name(&data, one->host))
            add_record(records, DNS_TYPE_MX, &data);
        buffer_free(&data);
    }
    ares_free_data(all);
    return status;
}

/* A record is a list of strings, each of up to 255 bytes. */
static int read_txt(const unsigned char *bytes, int length, struct dns_records *records)
{
    struct ares_txt_ext *all = NULL;
    struct buffer data = {0};
    int status = ares_parse_txt_reply_ext(bytes, length, &all);

    for (const struct ares_txt_ext *one = all; one; one = one->next) {
        buffer_add_number(&data, one->length, 1);
        buffer_add(&data, one->txt, one->length);
        if (!one->next || one->next->record_start)
            add_record(records, DNS_TYPE_TXT, &data);
    }
    ares_free_data(all);
    return status;
}

const char *dns_records_read(struct span response, uint16_t type, struct dns_records *records)
{
    if (!response.length)
        return NULL;
    int status = (type == DNS_TYPE_SRV  ? read_srv
                  : type == DNS_TYPE_MX ? read_mx
                                        : read_txt)((const unsigned char *)response.data,
                                                    (int)response.length, records);
    if (status != ARES_SUCCESS && status != ARES_ENODATA)
        return ares_strerror(status);
    return buffer_length(&records->bytes) > DNS_MAX_RECORD_BYTES ? TOO_LARGE : NULL;
}
