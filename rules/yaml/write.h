/* Writes YAML that document_parse() reads back unchanged. Each value takes one line. */
#pragma once

#include "base/buffer.h"
#include "rules/yaml/document.h"

/* Adds quotes unless the text is safe as a plain scalar. `in_flow`: inside brackets or braces. */
void yaml_add_text(struct buffer *out, const char *text, bool in_flow);
void yaml_add_node(struct buffer *out, const struct node *node, bool in_flow);
