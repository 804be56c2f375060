/* A clerk's work on a package's file: the ruling, and hashing it on its way. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/evp.h>

#include "base/system.h"
#include "proxy/packages/desk.h"

enum {
    /*
     * A file up to this size is checked before its head is sent, so that a refusal can have words.
     */
    HELD_AT_FIRST = 256 * 1024,
    HELD_BACK = 4096,
    SHA256_KIND = 1
};

static const uint8_t LENGTHS[DIGEST_KINDS] = {20, 32, 48, 64};

void file_log(struct clerk *clerk, struct record record)
{
    struct request *request = clerk->request;

    record.event = EVENT_PACKAGE;
    record.source = &request->client->source;
    record.host = clerk->asked.host.name;
    record.port = clerk->asked.port;
    record.path = stock_hide_token(request->ecosystem, clerk->spelled_path, &request->arena);
    record.purl =
        ecosystem_purl(clerk->claim.stock->ecosystem, &clerk->claim.route, &request->arena);
    if (record.verdict == VERDICT_DENY) {
        sandbox_note(request->sandbox, &record);
        return;
    }
    sandbox_stamp(request->sandbox, &record);
    sandbox_log(request->sandbox, &record);
}

static void begin_hashing(struct clerk *clerk)
{
    const EVP_MD *kinds[DIGEST_KINDS] = {EVP_sha1(), EVP_sha256(), EVP_sha384(), EVP_sha512()};

    for (size_t kind = 0; kind < DIGEST_KINDS; kind++) {
        bool is_needed = kind == SHA256_KIND || clerk->listed.digest.length == LENGTHS[kind];
        for (size_t i = 0; i < clerk->locked_count; i++)
            is_needed |= clerk->locked[i].length == LENGTHS[kind];
        if (is_needed && (!(clerk->hashes[kind] = EVP_MD_CTX_new()) ||
                          !EVP_DigestInit_ex(clerk->hashes[kind], kinds[kind], NULL)))
            abort();
    }
}

/* Logs the file. False if it is not the one that was listed and locked. */
static bool end_hashing(struct clerk *clerk)
{
    bool is_listed = !clerk->listed.digest.length, is_locked = !clerk->locked_count;
    char sha256[SHA256_TEXT] = "";

    for (size_t kind = 0; kind < DIGEST_KINDS; kind++) {
        struct digest digest = {.length = LENGTHS[kind]};
        if (!clerk->hashes[kind] || !EVP_DigestFinal_ex(clerk->hashes[kind], digest.bytes, NULL))
            continue;
        is_listed |= digest_equal(&digest, &clerk->listed.digest);
        for (size_t i = 0; i < clerk->locked_count; i++)
            is_locked |= digest_equal(&digest, &clerk->locked[i]);
        for (size_t i = 0; kind == SHA256_KIND && i < digest.length; i++)
            snprintf(sha256 + 2 * i, 3, "%02x", digest.bytes[i]);
    }
    const char *detail = !is_listed   ? "the index gives another hash"
                         : !is_locked ? "the lockfile gives another hash"
                                      : NULL;
    file_log(clerk, (struct record){.verdict = detail ? VERDICT_DENY : VERDICT_ALLOW,
                                    .reason = detail ? REASON_HASH_MISMATCH : REASON_NONE,
                                    .rule = clerk->claim.stock->source,
                                    .detail = detail,
                                    .sha256 = sha256});
    if (detail)
        request_fail(clerk->request, REASON_HASH_MISMATCH, 0, detail);
    return !detail;
}

/* Returns PART_AGAIN if it has got further. */
static enum part take_more(struct clerk *clerk)
{
    struct span data = {0};
    enum part part = leg_receive(clerk, &data);

    for (size_t kind = 0; part == PART_DATA && kind < DIGEST_KINDS; kind++)
        if (clerk->hashes[kind])
            EVP_DigestUpdate(clerk->hashes[kind], data.data, data.length);
    if (part == PART_DATA)
        buffer_add_span(&clerk->out, data);
    if (part == PART_END && !(clerk->is_whole = end_hashing(clerk)))
        return PART_FAILED;
    return part == PART_DATA || part == PART_END ? PART_AGAIN : part;
}

static enum part pass_body(struct clerk *clerk, struct span *data)
{
    size_t length = buffer_length(&clerk->out);

    if (!clerk->is_whole && length <= HELD_BACK)
        return take_more(clerk);
    clerk->sent = clerk->is_whole ? length : length - HELD_BACK;
    *data = span_first(buffer_span(&clerk->out), clerk->sent);
    return clerk->sent ? PART_DATA : PART_END;
}

static enum part hold_body(struct clerk *clerk, struct span *data)
{
    (void)data;
    if (!clerk->is_whole && buffer_length(&clerk->out) <= HELD_AT_FIRST)
        return take_more(clerk);
    clerk->step = pass_body;
    return leg_relay_head(clerk);
}

static enum part await_head(struct clerk *clerk, struct span *data)
{
    const struct head *response = &clerk->leg.response;
    enum part part = leg_receive(clerk, data);

    if (part != PART_HEAD)
        return part;
    if (response->status / 100 != 2 || span_is(clerk->head.method, "HEAD")) {
        clerk->step = leg_relay;
        return leg_relay_head(clerk);
    }
    if (response->status != 200)
        return exchange_fail(&clerk->leg, REASON_BAD_RESPONSE,
                             "it is not the whole file, so it cannot be hashed");
    begin_hashing(clerk);
    return clerk_go(clerk, hold_body);
}

static const char *find_url(struct clerk *clerk, const struct release *release)
{
    const struct stock *stock = clerk->claim.stock;
    const struct route *route = &clerk->claim.route;
    struct arena *arena = &clerk->request->arena;
    bool is_mirrored = clerk->index_registry && leg_is_mirrored(clerk, clerk->index_registry);
    struct url listed;

    if (is_mirrored && stock->ecosystem->file_path)
        return arena_format(arena, "%s%s", stock->mirror->files,
                            stock->ecosystem->file_path(route, arena));
    if (!release || !release->url || url_parse(span_of(release->url), &listed))
        return leg_plain_url(clerk);
    /* Some mirrors leave the registry's own URLs in their metadata. */
    bool is_at_registry = stocks_claim(clerk->policy, &listed, arena).stock &&
                          stocks_have_origin(clerk->policy, &listed);
    /* The client's query was dropped, but an index may sign its links. */
    bool is_signed = listed.query.length && !leg_is_mirrored(clerk, clerk->claim.registry) &&
                     host_equal(&listed.host, &clerk->asked.host) &&
                     listed.port == clerk->asked.port;
    if (is_mirrored ? is_at_registry : !is_signed)
        return leg_plain_url(clerk);
    return arena_format(arena, "%.*s%s%.*s", (int)strcspn(release->url, "?"), release->url,
                        route->suffix ? route->suffix : "", SPAN_ARGS(listed.query));
}

enum part file_begin(struct clerk *clerk, const struct catalog *catalog)
{
    const struct stock *stock = clerk->judge;
    const struct route *route = &clerk->claim.route;
    struct arena *arena = &clerk->request->arena;
    const struct release *release = catalog ? catalog_find(catalog, route->key) : NULL;

    waiter_cancel(&clerk->waiter);
    if (stock->ecosystem->read) {
        struct ruling ruling =
            stock_judge_release(stock, route->name, route->version, release, system_date(), arena);
        if (ruling.why)
            return clerk_refuse(clerk, catalog ? index_add_advice(clerk, catalog, ruling) : ruling);
    }
    clerk->was_judged = stock->ecosystem->read;
    clerk->is_listed = release;
    if (release)
        clerk->listed = (struct release){.date = arena_span(arena, span_of(release->date)),
                                         .digest = release->digest};
    clerk->locked_count =
        stock_locked_digests(stock, route->name, route->version, arena, &clerk->locked);
    leg_begin(clerk, find_url(clerk, release), NULL);
    return clerk_go(clerk, route->kind == ROUTE_FILE ? await_head : leg_relay);
}

bool file_is_still_allowed(struct clerk *clerk)
{
    const struct route *route = &clerk->claim.route;

    return !clerk->was_judged || !stock_judge_release(clerk->judge, route->name, route->version,
                                                      clerk->is_listed ? &clerk->listed : NULL,
                                                      system_date(), &clerk->request->arena)
                                      .why;
}

void file_free(struct clerk *clerk)
{
    for (size_t kind = 0; kind < DIGEST_KINDS; kind++)
        EVP_MD_CTX_free(clerk->hashes[kind]);
}
