#include "rules/yaml/write.h"

#include <string.h>

static bool is_tame(struct span text, bool in_flow)
{
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        bool is_inner_colon = c == ':' && !in_flow && i + 1 < text.length;
        if (!ascii_is_alnum(c) && c != '/' && !(i && (strchr("._-~@+=*", c) || is_inner_colon)))
            return false;
    }
    return text.length && !span_is_nocase(text, "null");
}

void yaml_add_text(struct buffer *out, const char *text, bool in_flow)
{
    if (is_tame(span_of(text), in_flow)) {
        buffer_add_text(out, text);
        return;
    }
    buffer_add_byte(out, '"');
    for (; *text; text++) {
        buffer_add(out, "\\", *text == '"' || *text == '\\');
        if ((unsigned char)*text < ' ' || *text == '\x7f')
            buffer_format(out, "\\x%02x", (unsigned)*text);
        else
            buffer_add_byte(out, *text);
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
