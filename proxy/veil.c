#include "proxy/veil.h"

#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "proxy/http/gzip.h"
#include "rules/secret.h"

/* Beyond these, a head's placeholders are left as they are: each could grow to 8 KiB. */
enum {
    MAX_REPLACEMENTS = 16
};

enum side {
    OUTSIDE, /* as the host has it */
    INSIDE   /* as the sandbox does */
};

struct swap {
    struct span sides[2];
    const char *name; /* NULL for Basic credentials */
    bool is_used;
};

struct veil {
    struct arena arena;
    struct swap *swaps;
    size_t count, longest, replacements;
    struct head head;
    bool is_grpc;
    struct gzip_decoder *gzip; /* NULL unless the body is compressed */
    const char *problem;
    struct buffer held, out;
};

static struct span keep(struct arena *arena, struct span text)
{
    return (struct span){.data = arena_span(arena, text), .length = text.length};
}

static void add_swap(struct veil *veil, struct span outside, struct span inside, const char *name)
{
    *ARENA_PUSH(&veil->arena, veil->swaps, veil->count) =
        (struct swap){.sides = {keep(&veil->arena, outside), keep(&veil->arena, inside)},
                      .name = name ? arena_text(&veil->arena, name) : NULL};
    veil->longest = outside.length > veil->longest ? outside.length : veil->longest;
}

struct veil *veil_new(struct request *request)
{
    const struct policy *policy = request->sandbox->policy;
    char placeholder[PLACEHOLDER_TEXT];

    if (!secrets_have_host(policy, &request->url.host))
        return NULL;
    struct veil *veil = memory_new(sizeof(*veil));
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        if (secret_is_for(secret, &request->url.host))
            add_swap(veil, secret->value,
                     span_of(sandbox_placeholder(request->sandbox, secret, placeholder)),
                     secret->name);
        if (secret_is_for(secret, &request->url.host) && request->sandbox->is_named)
            add_swap(veil, secret->value,
                     span_of(secret_placeholder(secret, PLACEHOLDER_NO_INSTANCE, placeholder)),
                     secret->name);
    }
    return veil;
}

size_t veil_memory(const struct veil *veil)
{
    return veil ? sizeof(*veil) + arena_memory(&veil->arena) + veil->held.capacity +
                      veil->out.capacity + gzip_decoder_memory(veil->gzip)
                : 0;
}

void veil_free(struct veil *veil)
{
    if (!veil)
        return;
    gzip_decoder_free(veil->gzip);
    buffer_free(&veil->held);
    buffer_free(&veil->out);
    arena_free(&veil->arena);
    free(veil);
}

/* The longest that the text begins with, since one value may be the start of another. */
static struct swap *find_swap(struct veil *veil, struct span text, enum side from)
{
    struct swap *best = NULL;

    for (struct swap *swap = veil->swaps; swap < veil->swaps + veil->count; swap++) {
        struct span needle = swap->sides[from];
        if (text.data[0] == needle.data[0] && (from == OUTSIDE || swap->name) &&
            span_same(span_first(text, needle.length), needle) &&
            (!best || needle.length > best->sides[from].length))
            best = swap;
    }
    return best;
}

/* Replaces what begins before `end`. Returns how much of the text it has taken. */
static size_t replace(struct veil *veil, struct span text, size_t end, enum side from,
                      struct buffer *out)
{
    size_t done = 0, place = 0;

    while (place < end && (from == OUTSIDE || veil->replacements < MAX_REPLACEMENTS)) {
        struct swap *swap = find_swap(veil, span_after(text, place), from);
        if (!swap) {
            place++;
            continue;
        }
        buffer_add(out, text.data + done, place - done);
        buffer_add_span(out, swap->sides[!from]);
        done = place += swap->sides[from].length;
        swap->is_used |= from == INSIDE;
        veil->replacements += from == INSIDE;
    }
    end = done > end ? done : end;
    buffer_add_span(out, span_after(span_first(text, end), done));
    return end;
}

static struct span replace_all(struct veil *veil, struct span text, enum side from,
                               struct arena *arena)
{
    buffer_clear(&veil->out);
    replace(veil, text, text.length, from, &veil->out);
    return span_same(buffer_span(&veil->out), text) ? text : keep(arena, buffer_span(&veil->out));
}

/* Basic credentials that hold a value are a secret too, in the form in which they travel. */
static struct span lift_value(struct veil *veil, struct span value)
{
    struct span encoded = span_trim(span_after(value, strlen("Basic ")));
    struct buffer login = {0};
    size_t before = veil->replacements;

    if (span_is_nocase(span_first(value, strlen("Basic ")), "Basic ") &&
        base64_decode(encoded, &login)) {
        struct span real = replace_all(veil, buffer_span(&login), INSIDE, &veil->arena);
        if (veil->replacements > before) {
            buffer_clear(&login);
            base64_encode(real, &login);
            add_swap(veil, buffer_span(&login), encoded, NULL);
            value = span_of(arena_format(&veil->arena, "Basic %s", buffer_text(&login)));
        }
    }
    buffer_free(&login);
    return veil->replacements > before ? value : replace_all(veil, value, INSIDE, &veil->arena);
}

static void note_use(const struct veil *veil, struct request *request)
{
    for (const struct swap *swap = veil->swaps; swap < veil->swaps + veil->count; swap++)
        if (swap->is_used)
            request->secrets =
                arena_format(&request->arena, "%s%s%s", request->secrets ? request->secrets : "",
                             request->secrets ? "," : "", swap->name);
}

const struct head *veil_lift(struct veil *veil, struct request *request, const struct head *head)
{
    struct fields *fields = &veil->head.fields;
    bool is_verified = request->url.scheme == SCHEME_HTTPS;

    veil->head = *head;
    *fields = (struct fields){0};
    for (size_t i = 0; i < head->fields.count; i++) {
        const struct field *field = &head->fields.items[i];
        size_t before = veil->replacements;
        struct span value = is_verified && field_is_forwarded(field)
                                ? lift_value(veil, field->value)
                                : field->value;
        *ARENA_PUSH(&veil->arena, fields->items, fields->count) =
            (struct field){.kind = field->kind,
                           .name = field->name,
                           .value = value,
                           .is_unindexed = field->is_unindexed || veil->replacements > before};
    }
    /* Also without a secret, since the host may return one that it has stored. */
    fields_withhold(fields, "grpc-accept-encoding");
    fields_withhold(fields, "Accept-Encoding");
    fields_add(fields, &veil->arena, "Accept-Encoding", "identity");
    note_use(veil, request);
    return &veil->head;
}

void veil_cover_fields(struct veil *veil, struct fields *fields, struct arena *arena)
{
    for (size_t i = 0; i < fields->count; i++) {
        struct field *field = &fields->items[i];
        field->name = replace_all(veil, field->name, OUTSIDE, arena);
        field->value = replace_all(veil, field->value, OUTSIDE, arena);
    }
}

static bool is_one_of(struct span text, const char *const *names)
{
    while (*names && !span_is_nocase(text, *names))
        names++;
    return *names;
}

/* Servers also send labels that name no coding, and clients then read the body as it is. */
static void choose_decoder(struct veil *veil, struct head *response)
{
    static const char *const plain[] = {"", "identity", "none", "binary", "utf-8", "utf8", NULL};
    static const char *const gzip[] = {"gzip", "x-gzip", "deflate", NULL};
    struct buffer coding = {0};

    fields_join(&response->fields, "Content-Encoding", &coding);
    if (is_one_of(buffer_span(&coding), gzip)) {
        veil->gzip = gzip_decoder_new();
        fields_withhold(&response->fields, "Content-Encoding");
    } else if (!is_one_of(buffer_span(&coding), plain)) {
        veil->problem = "it has an encoding that was not asked for, which could hide a secret";
    }
    buffer_free(&coding);
}

void veil_cover_head(struct veil *veil, struct head *response, struct arena *arena)
{
    response->phrase = replace_all(veil, response->phrase, OUTSIDE, arena);
    veil_cover_fields(veil, &response->fields, arena);
    if (response->framing == FRAMING_NONE)
        return;
    choose_decoder(veil, response);
    veil->is_grpc = response->is_http2 && !veil->gzip &&
                    fields_mention(&response->fields, "Content-Type", "application/grpc");
    response->has_length &= veil->is_grpc;
}

/*
 * A value may begin in the last bytes. How many are held back must not depend on the value, or a
 * sandbox that can have any text echoed could spell it out. No value has a control character, so
 * a line, and with it a server-sent event, is never delayed.
 */
static size_t undecided(const struct veil *veil, struct span text)
{
    size_t count = 0;

    while (count < text.length && count + 1 < veil->longest &&
           (uint8_t)text.data[text.length - 1 - count] >= ' ')
        count++;
    return count;
}

/* gRPC's messages have lengths of their own and must not be delayed, so they are only searched. */
static struct span search_messages(struct veil *veil, struct span data)
{
    buffer_add_span(&veil->held, data);
    struct span text = buffer_span(&veil->held);
    for (struct span rest = text; rest.length; rest = span_after(rest, 1))
        if (find_swap(veil, rest, OUTSIDE))
            veil->problem = "a gRPC message in it holds a secret";
    buffer_consume(&veil->held, text.length - undecided(veil, text));
    return data;
}

struct span veil_cover_body(struct veil *veil, struct span data, bool is_last)
{
    if (veil->is_grpc)
        return search_messages(veil, data);
    if (!veil->gzip)
        buffer_add_span(&veil->held, data);
    else if (!gzip_decode(veil->gzip, data, &veil->held) || (is_last && !gzip_is_whole(veil->gzip)))
        veil->problem = "its gzip is damaged or cut short";
    buffer_clear(&veil->out);
    struct span text = buffer_span(&veil->held);
    buffer_consume(&veil->held,
                   replace(veil, text, text.length - (is_last ? 0 : undecided(veil, text)), OUTSIDE,
                           &veil->out));
    return buffer_span(&veil->out);
}

bool veil_has_more(const struct veil *veil)
{
    return gzip_has_more(veil->gzip);
}

const char *veil_problem(const struct veil *veil)
{
    return veil->problem;
}
