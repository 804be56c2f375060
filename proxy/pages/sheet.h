/* Writes a page of single values and of lists of flat items: as JSON, or for people as YAML. */
#pragma once

#include "base/buffer.h"

struct sheet {
    bool is_json;
    struct buffer out;
    bool is_in_list, is_in_item, is_in_words;
};

/* Members go to the open item, or before any list to the page. A NULL text adds nothing. */
void sheet_add_text(struct sheet *sheet, const char *key, const char *text);
void sheet_add_number(struct sheet *sheet, const char *key, uint64_t number);
/* A member that is a list of texts. */
void sheet_begin_words(struct sheet *sheet, const char *key);
void sheet_add_word(struct sheet *sheet, struct span word);

/* Each of these ends whatever is open at its level. */
void sheet_begin_list(struct sheet *sheet, const char *key);
void sheet_begin_item(struct sheet *sheet);
void sheet_finish(struct sheet *sheet);
