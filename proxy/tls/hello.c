#include "proxy/tls/hello.h"

#include "base/buffer.h"
#include "base/cursor.h"

enum {
    RECORD_HANDSHAKE = 22,
    RECORD_MAX_BYTES = 16384,
    MESSAGE_CLIENT_HELLO = 1,
    EXTENSION_SERVER_NAME = 0,
    EXTENSION_ECH = 0xfe0d,
    NAME_TYPE_HOST = 0,
};

/* Joins records until they hold one whole ClientHello, and nothing else. */
static enum hello_result reassemble(struct span wire, struct buffer *message)
{
    struct cursor records = {.rest = wire};

    for (size_t count = 0; count < HELLO_MAX_RECORDS; count++) {
        uint32_t type = cursor_number(&records, 1);
        if (!records.failed && type != RECORD_HANDSHAKE)
            return HELLO_INVALID;
        uint32_t version = cursor_number(&records, 2);
        uint32_t size = cursor_number(&records, 2);
        if (!records.failed && (version >> 8 != 3 || !size || size > RECORD_MAX_BYTES))
            return HELLO_INVALID;
        buffer_add_span(message, cursor_bytes(&records, size));
        if (records.failed)
            return HELLO_PARTIAL;

        struct cursor header = {.rest = buffer_span(message)};
        uint32_t kind = cursor_number(&header, 1);
        uint32_t length = cursor_number(&header, 3);
        if (kind != MESSAGE_CLIENT_HELLO || length > HELLO_MAX_BYTES)
            return HELLO_INVALID;
        if (!header.failed && header.rest.length >= length)
            return header.rest.length == length ? HELLO_COMPLETE : HELLO_INVALID;
    }
    return HELLO_INVALID;
}

static bool parse_server_name(struct cursor extension, struct host *host)
{
    struct cursor list = cursor_vector(&extension, 2);
    uint32_t type = cursor_number(&list, 1);
    struct span name = cursor_vector(&list, 2).rest;
    struct address address;

    if (!cursor_finished(&extension) || !cursor_finished(&list) || type != NAME_TYPE_HOST)
        return false;
    /* An address is not allowed here, but some clients send one. */
    if (address_parse(name, &address)) {
        host_from_address(host, &address);
        return true;
    }
    return !host_parse_ascii(name, host);
}

static bool parse_extensions(struct cursor extensions, struct hello *hello)
{
    uint32_t seen[HELLO_MAX_EXTENSIONS];

    for (size_t count = 0; extensions.rest.length; count++) {
        uint32_t type = cursor_number(&extensions, 2);
        struct cursor extension = cursor_vector(&extensions, 2);
        if (count == HELLO_MAX_EXTENSIONS)
            return false;
        for (size_t i = 0; i < count; i++)
            if (seen[i] == type)
                return false;
        seen[count] = type;
        if (type == EXTENSION_SERVER_NAME && !parse_server_name(extension, &hello->name))
            return false;
        hello->has_ech |= type == EXTENSION_ECH;
    }
    return !extensions.failed;
}

static bool parse_message(struct span message, struct hello *hello)
{
    struct cursor body = {.rest = message};

    cursor_bytes(&body, 4 + 2 + 32); /* header, version, random */
    cursor_vector(&body, 1);         /* session */
    cursor_vector(&body, 2);         /* cipher suites */
    cursor_vector(&body, 1);         /* compression */
    if (cursor_finished(&body))
        return true;
    struct cursor extensions = cursor_vector(&body, 2);
    return cursor_finished(&body) && parse_extensions(extensions, hello);
}

enum hello_result hello_parse(struct span wire, struct hello *hello)
{
    struct buffer message = {0};
    enum hello_result result = reassemble(wire, &message);

    *hello = (struct hello){0};
    if (result == HELLO_COMPLETE && !parse_message(buffer_span(&message), hello))
        result = HELLO_INVALID;
    buffer_free(&message);
    return result;
}
