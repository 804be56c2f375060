#include "base/json_writer.h"

enum {
    REPLACEMENT_CHARACTER = 0xfffd
};

/*
 * Consumes one UTF-8 character. If the sequence is invalid, consumes one byte and returns U+FFFD.
 */
static uint32_t decode_utf8(struct span *text)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    uint8_t lead = (uint8_t)text->data[0];

    *text = span_after(*text, 1);
    if (lead < 0x80)
        return lead;
    size_t more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
    if (lead < 0xc0 || lead > 0xf4 || text->length < more)
        return REPLACEMENT_CHARACTER;
    uint32_t character = lead & (0x3fU >> more);
    for (size_t i = 0; i < more; i++) {
        if ((text->data[i] & 0xc0) != 0x80)
            return REPLACEMENT_CHARACTER;
        character = character << 6 | (text->data[i] & 0x3f);
    }
    if (character < smallest[more] || character > 0x10ffff || (character & ~0x7ffU) == 0xd800)
        return REPLACEMENT_CHARACTER;
    *text = span_after(*text, more);
    return character;
}

static void add_escape(struct buffer *out, uint32_t character)
{
    if (character == '"' || character == '\\')
        buffer_format(out, "\\%c", (char)character);
    else if (character < 0x10000)
        buffer_format(out, "\\u%04x", character);
    else
        buffer_format(out, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10),
                      0xdc00 + (character & 0x3ff));
}

static bool is_plain(char c)
{
    return c >= ' ' && c <= '~' && c != '"' && c != '\\';
}

void json_add_string(struct buffer *out, struct span text)
{
    buffer_add_byte(out, '"');
    while (text.length) {
        size_t plain = 0;
        while (plain < text.length && is_plain(text.data[plain]))
            plain++;
        buffer_add(out, text.data, plain);
        text = span_after(text, plain);
        if (text.length)
            add_escape(out, decode_utf8(&text));
    }
    buffer_add_byte(out, '"');
}
