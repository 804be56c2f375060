/* Writes a status page, as JSON or as YAML. A page has single values, and lists of items. */
#pragma once

#include "base/buffer.h"

struct page_writer {
    bool is_json;
    struct buffer out;
    bool is_in_list, is_in_item, is_in_strings, is_in_map;
};

/* Adds a member to the open item, or before any list to the page. A NULL text adds nothing. */
void page_writer_add_text(struct page_writer *writer, const char *key, const char *text);
void page_writer_add_number(struct page_writer *writer, const char *key, uint64_t number);
void page_writer_add_true(struct page_writer *writer, const char *key);
/* Begins a member that is a list of strings. */
void page_writer_begin_strings(struct page_writer *writer, const char *key);
void page_writer_add_string(struct page_writer *writer, struct span word);
/* A member that has members of its own. Its keys may be any text. Maps do not nest. */
void page_writer_begin_map(struct page_writer *writer, const char *key);
void page_writer_end_map(struct page_writer *writer);

/* Each of these ends whatever is open at its level. */
void page_writer_begin_list(struct page_writer *writer, const char *key);
void page_writer_begin_item(struct page_writer *writer);
void page_writer_finish(struct page_writer *writer);
