#include "rules/packages/walk.h"

#include <stdlib.h>

#include <yajl/yajl_parse.h>

static int emit(struct walk *walk, enum token token, struct span text)
{
    walk->end = walk->fed + yajl_get_bytes_consumed(walk->parser);
    if (walk->depth <= WALK_KEPT_DEPTH)
        walk->take(walk, token, text);
    return !walk->problem;
}

static int enter(struct walk *walk, enum token token)
{
    if (walk->depth == WALK_MAX_DEPTH)
        walk->problem = "it is nested too deeply";
    if (!emit(walk, token, (struct span){0}))
        return 0;
    if (walk->depth < WALK_KEPT_DEPTH)
        buffer_clear(&walk->keys[walk->depth]);
    walk->depth++;
    return 1;
}

static int on_null(void *walk)
{
    return emit(walk, TOKEN_LITERAL, span_of("null"));
}

static int on_boolean(void *walk, int value)
{
    return emit(walk, TOKEN_LITERAL, span_of(value ? "true" : "false"));
}

static int on_number(void *walk, const char *text, size_t length)
{
    return emit(walk, TOKEN_LITERAL, (struct span){.data = text, .length = length});
}

static int on_string(void *walk, const unsigned char *text, size_t length)
{
    return emit(walk, TOKEN_TEXT, (struct span){.data = (const char *)text, .length = length});
}

static int on_object(void *walk)
{
    return enter(walk, TOKEN_OBJECT);
}

static int on_list(void *walk)
{
    return enter(walk, TOKEN_LIST);
}

static int on_key(void *context, const unsigned char *text, size_t length)
{
    struct walk *walk = context;

    walk->end = walk->after_key = walk->fed + yajl_get_bytes_consumed(walk->parser);
    if (walk->depth <= WALK_KEPT_DEPTH) {
        buffer_clear(&walk->keys[walk->depth - 1]);
        buffer_add(&walk->keys[walk->depth - 1], text, length);
    }
    return 1;
}

static int on_end(void *context)
{
    struct walk *walk = context;

    walk->depth--;
    return emit(walk, TOKEN_END, (struct span){0});
}

void walk_begin(struct walk *walk, bool takes_many_values)
{
    static const yajl_callbacks callbacks = {.yajl_null = on_null,
                                             .yajl_boolean = on_boolean,
                                             .yajl_integer = NULL,
                                             .yajl_double = NULL,
                                             .yajl_number = on_number,
                                             .yajl_string = on_string,
                                             .yajl_start_map = on_object,
                                             .yajl_map_key = on_key,
                                             .yajl_end_map = on_end,
                                             .yajl_start_array = on_list,
                                             .yajl_end_array = on_end};

    if (!(walk->parser = yajl_alloc(&callbacks, NULL, walk)))
        abort();
    yajl_config(walk->parser, yajl_allow_multiple_values, takes_many_values);
    yajl_config(walk->parser, yajl_dont_validate_strings, 1);
}

static const char *parse(struct walk *walk, struct span data)
{
    yajl_status status =
        data.length ? yajl_parse(walk->parser, (const unsigned char *)data.data, data.length)
                    : yajl_complete_parse(walk->parser);

    walk->fed += data.length;
    if (walk->fed - walk->end > walk->longest_token)
        walk->longest_token = walk->fed - walk->end;
    if (!walk->problem && (status != yajl_status_ok || (!data.length && walk->depth)))
        walk->problem = "it is not JSON";
    if (!walk->problem && walk->fed > walk->end + WALK_MAX_TOKEN)
        walk->problem = "it has a value of over 32 MiB";
    return walk->problem;
}

/* yajl reads an unfinished token anew with each piece, so the pieces must grow as it does. */
const char *walk_feed(struct walk *walk, struct span data)
{
    uint64_t unfinished = walk->fed - walk->end;

    if (!buffer_length(&walk->held) && data.length >= unfinished)
        return parse(walk, data);
    buffer_add_span(&walk->held, data);
    struct span held = buffer_span(&walk->held);
    if (data.length && held.length < unfinished && unfinished + held.length <= WALK_MAX_TOKEN)
        return walk->problem;
    if (held.length)
        parse(walk, held);
    buffer_free(&walk->held);
    return data.length ? walk->problem : parse(walk, data);
}

size_t walk_memory(const struct walk *walk)
{
    /* yajl never shrinks its buffers for a token and for its decoded text, which grow by doubling.
     */
    size_t bytes = walk->held.capacity + (walk->parser ? 3 * (size_t)walk->longest_token : 0);

    for (size_t i = 0; i < WALK_KEPT_DEPTH; i++)
        bytes += walk->keys[i].capacity;
    return bytes;
}

void walk_free(struct walk *walk)
{
    if (walk->parser)
        yajl_free(walk->parser);
    walk->parser = NULL;
    buffer_free(&walk->held);
    for (size_t i = 0; i < WALK_KEPT_DEPTH; i++)
        buffer_free(&walk->keys[i]);
}

bool walk_is_at(const struct walk *walk, const char *path)
{
    struct span rest = span_of(path), key;

    for (size_t i = 0; i < walk->depth; i++) {
        if (!rest.length)
            return false;
        span_cut(&rest, '/', &key);
        if (!span_is(key, "*") && !span_same(key, buffer_span(&walk->keys[i])))
            return false;
    }
    return !rest.length;
}
