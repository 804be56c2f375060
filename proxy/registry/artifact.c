/* A registry handler's work on a package's file: the verdict, and hashing it on its way. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/evp.h>

#include "base/system.h"
#include "proxy/registry/internal.h"

enum {
    /*
     * A file up to this size is checked before its head is sent, so that a refusal can have words.
     */
    HELD_AT_FIRST = 256 * 1024,
    HELD_BACK = 4096,
    SHA256_KIND = 1
};

static const uint8_t LENGTHS[DIGEST_KINDS] = {20, 32, 48, 64};

void artifact_log(struct registry_handler *handler, struct record record)
{
    struct request *request = handler->request;

    record.event = EVENT_PACKAGE;
    record.source = &request->client->source;
    record.host = handler->asked.host.name;
    record.port = handler->asked.port;
    record.path = registry_hide_token(request->ecosystem, handler->spelled_path, &request->arena);
    record.purl =
        ecosystem_purl(handler->match.packages->ecosystem, &handler->match.route, &request->arena);
    if (record.verdict == VERDICT_DENY) {
        sandbox_log_coalesced(request->sandbox, &record);
        return;
    }
    sandbox_fill_record(request->sandbox, &record);
    sandbox_log(request->sandbox, &record);
}

static void begin_hashing(struct registry_handler *handler)
{
    const EVP_MD *kinds[DIGEST_KINDS] = {EVP_sha1(), EVP_sha256(), EVP_sha384(), EVP_sha512()};

    for (size_t kind = 0; kind < DIGEST_KINDS; kind++) {
        bool is_needed = kind == SHA256_KIND || handler->listed.digest.length == LENGTHS[kind];
        for (size_t i = 0; i < handler->locked_count; i++)
            is_needed |= handler->locked[i].length == LENGTHS[kind];
        if (is_needed && (!(handler->hashes[kind] = EVP_MD_CTX_new()) ||
                          !EVP_DigestInit_ex(handler->hashes[kind], kinds[kind], NULL)))
            abort();
    }
}

/* Logs the file. False if it is not the one that was listed and locked. */
static bool end_hashing(struct registry_handler *handler)
{
    bool is_listed = !handler->listed.digest.length, is_locked = !handler->locked_count;
    char sha256[SHA256_TEXT] = "";

    for (size_t kind = 0; kind < DIGEST_KINDS; kind++) {
        struct digest digest = {.length = LENGTHS[kind]};
        if (!handler->hashes[kind] ||
            !EVP_DigestFinal_ex(handler->hashes[kind], digest.bytes, NULL))
            continue;
        is_listed |= digest_equal(&digest, &handler->listed.digest);
        for (size_t i = 0; i < handler->locked_count; i++)
            is_locked |= digest_equal(&digest, &handler->locked[i]);
        for (size_t i = 0; kind == SHA256_KIND && i < digest.length; i++)
            snprintf(sha256 + 2 * i, 3, "%02x", digest.bytes[i]);
    }
    const char *detail = !is_listed   ? "the index gives another hash"
                         : !is_locked ? "the lockfile gives another hash"
                                      : NULL;
    artifact_log(handler, (struct record){.verdict = detail ? VERDICT_DENY : VERDICT_ALLOW,
                                          .reason = detail ? REASON_HASH_MISMATCH : REASON_NONE,
                                          .rule = handler->match.packages->source,
                                          .detail = detail,
                                          .sha256 = sha256});
    if (detail)
        request_fail(handler->request, REASON_HASH_MISMATCH, 0, detail);
    return !detail;
}

/* Returns RESPONSE_AGAIN if it has got further. */
static enum response_event take_more(struct registry_handler *handler)
{
    struct span data = {0};
    enum response_event event = subrequest_receive(handler, &data);

    for (size_t kind = 0; event == RESPONSE_DATA && kind < DIGEST_KINDS; kind++)
        if (handler->hashes[kind])
            EVP_DigestUpdate(handler->hashes[kind], data.data, data.length);
    if (event == RESPONSE_DATA)
        buffer_add_span(&handler->out, data);
    if (event == RESPONSE_END && !(handler->is_whole = end_hashing(handler)))
        return RESPONSE_FAILED;
    return event == RESPONSE_DATA || event == RESPONSE_END ? RESPONSE_AGAIN : event;
}

static enum response_event pass_body(struct registry_handler *handler, struct span *data)
{
    size_t length = buffer_length(&handler->out);

    if (!handler->is_whole && length <= HELD_BACK)
        return take_more(handler);
    handler->sent = handler->is_whole ? length : length - HELD_BACK;
    *data = span_first(buffer_span(&handler->out), handler->sent);
    return handler->sent ? RESPONSE_DATA : RESPONSE_END;
}

static enum response_event hold_body(struct registry_handler *handler, struct span *data)
{
    (void)data;
    if (!handler->is_whole && buffer_length(&handler->out) <= HELD_AT_FIRST)
        return take_more(handler);
    handler->step = pass_body;
    return subrequest_relay_head(handler);
}

static enum response_event await_head(struct registry_handler *handler, struct span *data)
{
    const struct head *response = &handler->subrequest.response;
    enum response_event event = subrequest_receive(handler, data);

    if (event != RESPONSE_HEAD)
        return event;
    if (response->status / 100 != 2 || span_is(handler->head.method, "HEAD")) {
        handler->step = subrequest_relay;
        return subrequest_relay_head(handler);
    }
    if (response->status != 200)
        return exchange_fail(&handler->subrequest, REASON_BAD_RESPONSE,
                             "it is not the whole file, so it cannot be hashed");
    begin_hashing(handler);
    return registry_handler_next_step(handler, hold_body);
}

static const char *find_url(struct registry_handler *handler, const struct release *release)
{
    const struct package_policy *packages = handler->match.packages;
    const struct route *route = &handler->match.route;
    struct arena *arena = &handler->request->arena;
    bool is_mirrored =
        handler->index_registry && subrequest_is_mirrored(handler, handler->index_registry);
    struct url listed;

    if (is_mirrored && packages->ecosystem->file_path)
        return arena_format(arena, "%s%s", packages->mirror->files,
                            packages->ecosystem->file_path(route, arena));
    if (!release || !release->url || url_parse(span_of(release->url), &listed))
        return subrequest_plain_url(handler);
    /* Some mirrors leave the registry's own URLs in their metadata. */
    bool is_at_registry = registry_match_url(handler->policy, &listed, arena).packages &&
                          registries_have_origin(handler->policy, &listed);
    /* The client's query was dropped, but an index may sign its links. */
    bool is_signed =
        listed.query.length && !subrequest_is_mirrored(handler, handler->match.registry) &&
        host_equal(&listed.host, &handler->asked.host) && listed.port == handler->asked.port;
    if (is_mirrored ? is_at_registry : !is_signed)
        return subrequest_plain_url(handler);
    return arena_format(arena, "%.*s%s%.*s", (int)strcspn(release->url, "?"), release->url,
                        route->suffix ? route->suffix : "", SPAN_ARGS(listed.query));
}

enum response_event artifact_begin(struct registry_handler *handler,
                                   const struct package_index *index)
{
    const struct package_policy *packages = handler->effective_rules;
    const struct route *route = &handler->match.route;
    struct arena *arena = &handler->request->arena;
    const struct release *release = index ? package_index_find(index, route->key) : NULL;

    waiter_cancel(&handler->waiter);
    if (packages->ecosystem->read) {
        struct package_verdict verdict = package_policy_judge_release(
            packages, route->name, route->version, release, system_date(), arena);
        if (verdict.why)
            return registry_handler_refuse(
                handler, index ? index_add_advice(handler, index, verdict) : verdict);
    }
    handler->was_judged = packages->ecosystem->read;
    handler->is_listed = release;
    if (release)
        handler->listed = (struct release){.date = arena_span(arena, span_of(release->date)),
                                           .digest = release->digest};
    handler->locked_count = package_policy_locked_digests(packages, route->name, route->version,
                                                          arena, &handler->locked);
    subrequest_begin(handler, find_url(handler, release), NULL);
    return registry_handler_next_step(handler,
                                      route->kind == ROUTE_FILE ? await_head : subrequest_relay);
}

bool artifact_is_still_allowed(struct registry_handler *handler)
{
    const struct route *route = &handler->match.route;

    return !handler->was_judged ||
           !package_policy_judge_release(handler->effective_rules, route->name, route->version,
                                         handler->is_listed ? &handler->listed : NULL,
                                         system_date(), &handler->request->arena)
                .why;
}

void artifact_free(struct registry_handler *handler)
{
    for (size_t kind = 0; kind < DIGEST_KINDS; kind++)
        EVP_MD_CTX_free(handler->hashes[kind]);
}
