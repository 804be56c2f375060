#include "proxy/pages/sheet.h"

#include "base/json.h"

static bool ends_with(const struct sheet *sheet, const char *text)
{
    return span_ends(buffer_span(&sheet->out), text);
}

static void end_words(struct sheet *sheet)
{
    buffer_add(&sheet->out, "]", sheet->is_in_words);
    sheet->is_in_words = false;
}

static void add_key(struct sheet *sheet, const char *key)
{
    bool is_first = !buffer_length(&sheet->out);

    end_words(sheet);
    if (sheet->is_json) {
        buffer_add(&sheet->out, "{", is_first);
        json_add_key(&sheet->out, key);
    } else {
        buffer_format(&sheet->out, "%s%s: ",
                      is_first || ends_with(sheet, "\n  - ") ? ""
                      : sheet->is_in_item                    ? "\n    "
                                                             : "\n",
                      key);
    }
}

void sheet_add_text(struct sheet *sheet, const char *key, const char *text)
{
    if (!text)
        return;
    add_key(sheet, key);
    json_add_string(&sheet->out, span_of(text));
}

void sheet_add_number(struct sheet *sheet, const char *key, uint64_t number)
{
    add_key(sheet, key);
    buffer_add_decimal(&sheet->out, number);
}

void sheet_begin_words(struct sheet *sheet, const char *key)
{
    add_key(sheet, key);
    buffer_add_byte(&sheet->out, '[');
    sheet->is_in_words = true;
}

void sheet_add_word(struct sheet *sheet, struct span word)
{
    buffer_add_text(&sheet->out, ends_with(sheet, "[") ? "" : ", ");
    json_add_string(&sheet->out, word);
}

static void end_list(struct sheet *sheet)
{
    end_words(sheet);
    if (sheet->is_in_list)
        buffer_add_text(&sheet->out, !sheet->is_in_item ? "[]" : sheet->is_json ? "}]" : "");
    sheet->is_in_list = sheet->is_in_item = false;
}

void sheet_begin_list(struct sheet *sheet, const char *key)
{
    end_list(sheet);
    add_key(sheet, key);
    sheet->is_in_list = true;
}

void sheet_begin_item(struct sheet *sheet)
{
    end_words(sheet);
    sheet->out.end -= ends_with(sheet, ": ");
    buffer_add_text(&sheet->out, !sheet->is_json ? "\n  - " : sheet->is_in_item ? "},{" : "[{");
    sheet->is_in_item = true;
}

void sheet_finish(struct sheet *sheet)
{
    end_list(sheet);
    buffer_add_text(&sheet->out, sheet->is_json ? "}\n" : "\n");
}
