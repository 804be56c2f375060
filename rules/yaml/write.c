#include "rules/yaml/write.h"

#include <string.h>

static bool is_plain_scalar(struct span text, bool in_flow)
{
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        bool is_inner_colon = c == ':' && !in_flow && i + 1 < text.length;
        if (!ascii_is_alnum(c) && c != '/' && !(i && (strchr("._-~@+=*", c) || is_inner_colon)))
            return false;
    }
    return text.length && !span_is_nocase(text, "null");
}

/* Consumes a leading character that YAML forbids or reads as a line break, if there is one. */
static bool take_unprintable(struct span *text, unsigned *character)
{
    static const struct {
        const char *bytes;
        unsigned character;
    } wide[] = {{.bytes = "\xe2\x80\xa8", .character = 0x2028},
                {.bytes = "\xe2\x80\xa9", .character = 0x2029},
                {.bytes = "\xef\xbf\xbe", .character = 0xfffe},
                {.bytes = "\xef\xbf\xbf", .character = 0xffff}};
    bool is_two_bytes = text->length > 1 && span_starts(*text, "\xc2");

    *character = (uint8_t)text->data[is_two_bytes];
    if (is_two_bytes ? *character >= 0x80 && *character < 0xa0
                     : *character < ' ' || *character == 0x7f) {
        *text = span_after(*text, 1 + is_two_bytes);
        return true;
    }
    for (size_t i = 0; i < COUNT(wide); i++) {
        *character = wide[i].character;
        if (span_take(text, wide[i].bytes))
            return true;
    }
    return false;
}

void yaml_add_text(struct buffer *out, const char *text, bool in_flow)
{
    if (is_plain_scalar(span_of(text), in_flow)) {
        buffer_add_text(out, text);
        return;
    }
    buffer_add_byte(out, '"');
    for (struct span rest = span_of(text); rest.length;) {
        unsigned character;
        if (take_unprintable(&rest, &character)) {
            buffer_format(out, character <= 0xff ? "\\x%02x" : "\\u%04x", character);
            continue;
        }
        buffer_add(out, "\\", rest.data[0] == '"' || rest.data[0] == '\\');
        buffer_add(out, rest.data, 1);
        rest = span_after(rest, 1);
    }
    buffer_add_byte(out, '"');
}

/* NOLINTNEXTLINE(misc-no-recursion): up to DOCUMENT_MAX_DEPTH */
void yaml_add_node(struct buffer *out, const struct node *node, bool in_flow)
{
    bool is_map = node->kind == NODE_MAP;
    size_t count = 0;

    if (node->kind == NODE_TEXT)
        yaml_add_text(out, node->text, in_flow);
    if (node->kind == NODE_TEXT || node->kind == NODE_EMPTY)
        return;
    buffer_add_byte(out, is_map ? '{' : '[');
    for (const struct node *item = node->first; item; item = item->next, count++) {
        buffer_add_text(out, !count ? "" : is_map && count % 2 ? ": " : ", ");
        yaml_add_node(out, item, true);
    }
    buffer_add_byte(out, is_map ? '}' : ']');
}
