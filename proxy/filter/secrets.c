#include "proxy/filter/secrets.h"

#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "proxy/http/gzip.h"
#include "rules/secret.h"

/* Beyond these, a head's placeholders are left as they are: each could grow to 8 KiB. */
enum {
    MAX_REPLACEMENTS = 16
};

/* A gRPC message begins with a byte of flags and a length of four bytes. */
enum {
    GRPC_PREFIX = 5,
    GRPC_COMPRESSED = 1
};

static const char COMPRESSED_MESSAGE[] =
    "a gRPC message in it is compressed, which could hide a secret, so turn off the client's "
    "compression";

enum secret_form {
    OUTSIDE, /* as the host has it */
    INSIDE   /* as the sandbox does */
};

struct substitution {
    struct span sides[2];
    const char *name; /* NULL for Basic credentials */
    bool is_used;
};

struct secret_filter {
    struct arena arena;
    struct substitution *substitutions;
    size_t count, longest, replacements;
    struct head head;
    bool is_grpc;
    bool checks_frames;    /* the response has a grpc-encoding, so its messages may be compressed */
    unsigned prefix_read;  /* bytes of the current message's prefix */
    uint32_t message_left; /* bytes of the current message, once its prefix is complete */
    struct gzip_decoder *gzip; /* NULL unless the body is compressed */
    const char *problem;
    struct buffer held, out;
};

static struct span keep(struct arena *arena, struct span text)
{
    return (struct span){.data = arena_span(arena, text), .length = text.length};
}

static void add_substitution(struct secret_filter *secrets, struct span outside, struct span inside,
                             const char *name)
{
    *ARENA_PUSH(&secrets->arena, secrets->substitutions, secrets->count) = (struct substitution){
        .sides = {keep(&secrets->arena, outside), keep(&secrets->arena, inside)},
        .name = name ? arena_text(&secrets->arena, name) : NULL};
    secrets->longest = outside.length > secrets->longest ? outside.length : secrets->longest;
}

struct secret_filter *secret_filter_new(struct request *request)
{
    const struct policy *policy = request->sandbox->policy;
    char placeholder[PLACEHOLDER_TEXT];

    if (!secrets_have_host(policy, &request->url.host))
        return NULL;
    struct secret_filter *secrets = memory_new(sizeof(*secrets));
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        if (secret_is_for(secret, &request->url.host))
            add_substitution(secrets, secret->value,
                             span_of(sandbox_placeholder(request->sandbox, secret, placeholder)),
                             secret->name);
        if (secret_is_for(secret, &request->url.host) && request->sandbox->is_named)
            add_substitution(
                secrets, secret->value,
                span_of(secret_placeholder(secret, PLACEHOLDER_NO_INSTANCE, placeholder)),
                secret->name);
    }
    return secrets;
}

size_t secret_filter_memory(const struct secret_filter *secrets)
{
    return secrets ? sizeof(*secrets) + arena_memory(&secrets->arena) + secrets->held.capacity +
                         secrets->out.capacity + gzip_decoder_memory(secrets->gzip)
                   : 0;
}

void secret_filter_free(struct secret_filter *secrets)
{
    if (!secrets)
        return;
    gzip_decoder_free(secrets->gzip);
    buffer_free(&secrets->held);
    buffer_free(&secrets->out);
    arena_free(&secrets->arena);
    free(secrets);
}

/* The longest that the text begins with, since one value may be the start of another. */
static struct substitution *find_substitution(struct secret_filter *secrets, struct span text,
                                              enum secret_form from)
{
    struct substitution *best = NULL;

    for (struct substitution *substitution = secrets->substitutions;
         substitution < secrets->substitutions + secrets->count; substitution++) {
        struct span needle = substitution->sides[from];
        if (text.data[0] == needle.data[0] && (from == OUTSIDE || substitution->name) &&
            span_same(span_first(text, needle.length), needle) &&
            (!best || needle.length > best->sides[from].length))
            best = substitution;
    }
    return best;
}

/* Replaces what begins before `end`. Returns how much of the text it has taken. */
static size_t replace(struct secret_filter *secrets, struct span text, size_t end,
                      enum secret_form from, struct buffer *out)
{
    size_t done = 0, place = 0;

    while (place < end && (from == OUTSIDE || secrets->replacements < MAX_REPLACEMENTS)) {
        struct substitution *substitution =
            find_substitution(secrets, span_after(text, place), from);
        if (!substitution) {
            place++;
            continue;
        }
        buffer_add(out, text.data + done, place - done);
        buffer_add_span(out, substitution->sides[!from]);
        done = place += substitution->sides[from].length;
        substitution->is_used |= from == INSIDE;
        secrets->replacements += from == INSIDE;
    }
    end = done > end ? done : end;
    buffer_add_span(out, span_after(span_first(text, end), done));
    return end;
}

static struct span replace_all(struct secret_filter *secrets, struct span text,
                               enum secret_form from, struct arena *arena)
{
    buffer_clear(&secrets->out);
    replace(secrets, text, text.length, from, &secrets->out);
    return span_same(buffer_span(&secrets->out), text) ? text
                                                       : keep(arena, buffer_span(&secrets->out));
}

/* Basic credentials that hold a value are a secret too, in the form in which they travel. */
static struct span lift_value(struct secret_filter *secrets, struct span value)
{
    struct span encoded = span_trim(span_after(value, strlen("Basic ")));
    struct buffer login = {0};
    size_t before = secrets->replacements;

    if (span_is_nocase(span_first(value, strlen("Basic ")), "Basic ") &&
        base64_decode(encoded, &login)) {
        struct span real = replace_all(secrets, buffer_span(&login), INSIDE, &secrets->arena);
        if (secrets->replacements > before) {
            buffer_clear(&login);
            base64_encode(real, &login);
            add_substitution(secrets, buffer_span(&login), encoded, NULL);
            value = span_of(arena_format(&secrets->arena, "Basic %s", buffer_text(&login)));
        }
    }
    buffer_free(&login);
    return secrets->replacements > before ? value
                                          : replace_all(secrets, value, INSIDE, &secrets->arena);
}

static void note_use(const struct secret_filter *secrets, struct request *request)
{
    for (const struct substitution *substitution = secrets->substitutions;
         substitution < secrets->substitutions + secrets->count; substitution++)
        if (substitution->is_used)
            request->secrets =
                arena_format(&request->arena, "%s%s%s", request->secrets ? request->secrets : "",
                             request->secrets ? "," : "", substitution->name);
}

const struct head *secret_filter_inject(struct secret_filter *secrets, struct request *request,
                                        const struct head *head)
{
    struct fields *fields = &secrets->head.fields;
    bool is_verified = request->url.scheme == SCHEME_HTTPS;

    secrets->head = *head;
    *fields = (struct fields){0};
    for (size_t i = 0; i < head->fields.count; i++) {
        const struct field *field = &head->fields.items[i];
        size_t before = secrets->replacements;
        struct span value = is_verified && field_is_forwarded(field)
                                ? lift_value(secrets, field->value)
                                : field->value;
        *ARENA_PUSH(&secrets->arena, fields->items, fields->count) =
            (struct field){.kind = field->kind,
                           .name = field->name,
                           .value = value,
                           .is_unindexed = field->is_unindexed || secrets->replacements > before};
    }
    /* Also without a secret, since the host may return one that it has stored. */
    fields_withhold(fields, "grpc-accept-encoding");
    if (fields_mention(fields, "Content-Type", "application/grpc"))
        fields_add(fields, &secrets->arena, "grpc-accept-encoding", "identity");
    fields_withhold(fields, "Accept-Encoding");
    fields_add(fields, &secrets->arena, "Accept-Encoding", "identity");
    note_use(secrets, request);
    return &secrets->head;
}

void secret_filter_redact_fields(struct secret_filter *secrets, struct fields *fields,
                                 struct arena *arena)
{
    for (size_t i = 0; i < fields->count; i++) {
        struct field *field = &fields->items[i];
        field->name = replace_all(secrets, field->name, OUTSIDE, arena);
        field->value = replace_all(secrets, field->value, OUTSIDE, arena);
    }
}

static bool is_one_of(struct span text, const char *const *names)
{
    while (*names && !span_is_nocase(text, *names))
        names++;
    return *names;
}

/* Servers also send labels that name no compression, and clients then read the body as it is. */
static void choose_decoder(struct secret_filter *secrets, struct head *response)
{
    static const char *const plain[] = {"",      "identity", "none",        "binary",
                                        "utf-8", "utf8",     "aws-chunked", NULL};
    static const char *const gzip[] = {"gzip", "x-gzip", "deflate", NULL};
    struct buffer codings = {0};

    fields_join(&response->fields, "Content-Encoding", &codings);
    for (struct span rest = buffer_span(&codings), coding; rest.length;) {
        span_cut(&rest, ',', &coding);
        coding = span_trim(coding);
        if (is_one_of(coding, gzip) && !secrets->gzip)
            secrets->gzip = gzip_decoder_new(span_is_nocase(coding, "deflate"));
        else if (!is_one_of(coding, plain))
            secrets->problem =
                "it has an encoding that was not asked for, which could hide a secret";
    }
    buffer_free(&codings);
    if (secrets->gzip)
        fields_withhold(&response->fields, "Content-Encoding");
    if (secrets->gzip && response->status == 206)
        secrets->problem = "it is a range of a compressed file, which cannot be searched for "
                           "secrets, so ask for the whole file";
}

static bool may_compress_messages(const struct head *response)
{
    struct buffer coding = {0};
    bool compresses = fields_join(&response->fields, "grpc-encoding", &coding) &&
                      !span_is_nocase(buffer_span(&coding), "identity");

    buffer_free(&coding);
    return compresses;
}

void secret_filter_redact_head(struct secret_filter *secrets, struct head *response,
                               struct arena *arena)
{
    response->phrase = replace_all(secrets, response->phrase, OUTSIDE, arena);
    secret_filter_redact_fields(secrets, &response->fields, arena);
    if (response->framing == FRAMING_NONE)
        return;
    choose_decoder(secrets, response);
    secrets->is_grpc = response->is_http2 && !secrets->gzip &&
                       fields_mention(&response->fields, "Content-Type", "application/grpc");
    response->has_length &= secrets->is_grpc;
    secrets->checks_frames = may_compress_messages(response);
    if (secrets->checks_frames && !secrets->is_grpc)
        secrets->problem = COMPRESSED_MESSAGE;
}

/*
 * A value may begin in the last bytes. How many are held back must not depend on the value, or a
 * sandbox that can have any text echoed could spell it out. No value has a control character, so
 * a line, and with it a server-sent event, is never delayed.
 */
static size_t undecided(const struct secret_filter *secrets, struct span text)
{
    size_t count = 0;

    while (count < text.length && count + 1 < secrets->longest &&
           (uint8_t)text.data[text.length - 1 - count] >= ' ')
        count++;
    return count;
}

static void check_frames(struct secret_filter *secrets, struct span data)
{
    while (data.length) {
        size_t taken = 1;
        if (secrets->prefix_read == GRPC_PREFIX) {
            taken = span_first(data, secrets->message_left).length;
            secrets->message_left -= (uint32_t)taken;
            secrets->prefix_read = secrets->message_left ? GRPC_PREFIX : 0;
        } else if (secrets->prefix_read++) {
            secrets->message_left = secrets->message_left << 8 | (uint8_t)data.data[0];
        } else if (data.data[0] & GRPC_COMPRESSED) {
            secrets->problem = COMPRESSED_MESSAGE;
        }
        data = span_after(data, taken);
    }
}

/* gRPC's messages have lengths of their own and must not be delayed, so they are only searched. */
static struct span search_messages(struct secret_filter *secrets, struct span data)
{
    if (secrets->checks_frames)
        check_frames(secrets, data);
    buffer_add_span(&secrets->held, data);
    struct span text = buffer_span(&secrets->held);
    for (struct span rest = text; rest.length; rest = span_after(rest, 1))
        if (find_substitution(secrets, rest, OUTSIDE))
            secrets->problem = "a gRPC message in it holds a secret";
    buffer_consume(&secrets->held, text.length - undecided(secrets, text));
    return data;
}

struct span secret_filter_redact_body(struct secret_filter *secrets, struct span data, bool is_last)
{
    if (secrets->is_grpc)
        return search_messages(secrets, data);
    if (!secrets->gzip)
        buffer_add_span(&secrets->held, data);
    else if (!gzip_decode(secrets->gzip, data, &secrets->held) ||
             (is_last && !gzip_is_whole(secrets->gzip)))
        secrets->problem = "its gzip is damaged or cut short";
    buffer_clear(&secrets->out);
    struct span text = buffer_span(&secrets->held);
    buffer_consume(&secrets->held,
                   replace(secrets, text, text.length - (is_last ? 0 : undecided(secrets, text)),
                           OUTSIDE, &secrets->out));
    return buffer_span(&secrets->out);
}

bool secret_filter_has_more(const struct secret_filter *secrets)
{
    return gzip_has_more(secrets->gzip);
}

const char *secret_filter_problem(const struct secret_filter *secrets)
{
    return secrets->problem;
}
