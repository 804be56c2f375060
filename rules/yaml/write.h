/* Writes YAML that document_parse() reads back as it was meant. Each value takes one line. */
#pragma once

#include "base/buffer.h"
#include "rules/yaml/document.h"

/* In quotes, unless it is tame. `in_flow`: between brackets or braces. */
void yaml_add_text(struct buffer *out, const char *text, bool in_flow);
void yaml_add_node(struct buffer *out, const struct node *node, bool in_flow);
