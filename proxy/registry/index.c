/* A registry handler's work on indexes: finding or reading one, and sending its filtered index. */
#include <string.h>

#include "base/system.h"
#include "proxy/http/gzip.h"
#include "proxy/registry/internal.h"
#include "proxy/sandbox/memory_budget.h"

enum {
    MAX_DOCUMENT = 1024 * 1024 * 1024,
    MAX_INDEX_AGE = 3600 * 1000, /* for a file that it lists */
    SLICE = 64 * 1024,           /* bytes that are handled at a time */
    SLICES_PER_TURN = 8,
    MEMORY_PAUSE = 20, /* milliseconds */
};

struct survey {
    const char **refusals;
    struct package_verdict highest; /* on the highest version that is refused */
    const struct release *highest_refused, *newest_allowed;
    size_t allowed, refused;
};

static bool is_higher(const struct versioning *versioning, const struct release *release,
                      const struct release *other)
{
    bool is_stable = !release->is_yanked && !versioning->is_prerelease(release->version);

    if (!other || is_stable != (!other->is_yanked && !versioning->is_prerelease(other->version)))
        return !other || is_stable;
    return versioning->compare(release->version, other->version) > 0;
}

static struct survey judge_all(const struct registry_handler *handler,
                               const struct package_index *index, struct arena *arena)
{
    const struct package_policy *packages = handler->effective_rules;
    const struct versioning *versioning = packages->ecosystem->versioning;
    struct survey survey = {.refusals = arena_new(arena, index->count * sizeof(const char *))};
    int64_t now = system_date();

    for (size_t i = 0; i < index->count && package_policy_restricts(packages); i++) {
        const struct release *release = index->releases[i];
        if (!release->version)
            continue;
        struct package_verdict verdict = package_policy_judge_release(
            packages, index->name, release->version, release, now, arena);
        const struct release **best =
            verdict.why ? &survey.highest_refused : &survey.newest_allowed;
        survey.refusals[i] =
            verdict.why ? arena_format(arena, PROXY_NAME " refuses it: %s", verdict.why) : NULL;
        ++*(verdict.why ? &survey.refused : &survey.allowed);
        if (is_higher(versioning, release, *best)) {
            *best = release;
            survey.highest = verdict.why ? verdict : survey.highest;
        }
    }
    return survey;
}

static struct package_verdict advise(struct registry_handler *handler, const struct survey *survey,
                                     struct package_verdict verdict)
{
    struct arena *arena = &handler->request->arena;

    verdict.why = survey->newest_allowed
                      ? arena_format(arena, "%s; the newest allowed version is %s", verdict.why,
                                     survey->newest_allowed->version)
                      : arena_format(arena, "%s; no version is allowed", verdict.why);
    verdict.subject = arena_text(arena, verdict.subject);
    verdict.fix = arena_text(arena, verdict.fix);
    return verdict;
}

struct package_verdict index_add_advice(struct registry_handler *handler,
                                        const struct package_index *index,
                                        struct package_verdict verdict)
{
    struct arena scratch = {0};
    struct survey survey = judge_all(handler, index, &scratch);

    verdict = advise(handler, &survey, verdict);
    arena_free(&scratch);
    return verdict;
}

static const char *make_notice(struct registry_handler *handler, const struct survey *survey)
{
    struct package_verdict verdict = advise(handler, survey, survey->highest);
    char *notice =
        arena_format(&handler->request->arena, PROXY_NAME " hid %zu version%s, among them %s: %s",
                     survey->refused, survey->refused > 1 ? "s" : "", verdict.subject, verdict.why);

    for (char *c = notice; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
    return notice;
}

/* A built-in index may keep its files on a host of their own, which is listed next. */
static const struct registry *find_file_registry(const struct registry_handler *handler)
{
    const struct package_policy *packages = handler->match.packages;
    const struct registry *next = handler->index_registry + 1;

    return next < packages->registries + packages->registry_count && next->is_built_in &&
                   !next->index
               ? next
               : handler->index_registry;
}

/* A client that says nothing of a refused index gets it whole, and hears of it at the file. */
static enum response_event edit(struct registry_handler *handler, const struct package_index *index,
                                struct arena *scratch)
{
    const struct package_policy *packages = handler->match.packages;
    const struct route *route = &handler->match.route;
    struct survey survey = judge_all(handler, index, scratch);
    const struct release *chosen = route->key ? package_index_find(index, route->key) : NULL;
    struct package_verdict verdict =
        chosen ? package_policy_judge_release(handler->effective_rules, index->name,
                                              chosen->version, chosen, system_date(), scratch)
               : (struct package_verdict){0};
    bool is_mirrored = subrequest_is_mirrored(handler, handler->index_registry);

    if (survey.refused && !survey.allowed && !handler->has_silent_client && !verdict.why)
        verdict = survey.highest;
    if (verdict.why)
        return registry_handler_refuse(handler, advise(handler, &survey, verdict));
    if (!survey.allowed)
        memset(survey.refusals, 0, index->count * sizeof(const char *));
    struct filter_input input = {
        .index = index,
        .route = route,
        .refusals = survey.refusals,
        .accept = registry_handler_field(handler, handler->outer->head, "Accept"),
        .index_registry = is_mirrored ? handler->index_registry : NULL,
        .file_registry = is_mirrored ? find_file_registry(handler) : NULL};
    if (!packages->ecosystem->edit(&input, &handler->filtered))
        return registry_handler_answer(handler, 404);
    const char *notice = survey.refused ? make_notice(handler, &survey) : NULL;
    handler->request->note = survey.allowed ? notice : NULL;
    return registry_handler_send_index(handler, notice);
}

enum response_event index_send(struct registry_handler *handler, struct span *data)
{
    struct filtered_index *filtered = &handler->filtered;

    if (++handler->slices % SLICES_PER_TURN == 0)
        return registry_handler_yield(handler);
    while (handler->next_piece < filtered->count && buffer_length(&handler->out) < SLICE) {
        struct piece *piece = &filtered->pieces[handler->next_piece];
        struct span rest = piece->is_new
                               ? span_after(buffer_span(&filtered->text), piece->extent.start)
                               : spool_read(&handler->spool, piece->extent.start);
        rest = span_first(span_first(rest, piece->extent.end - piece->extent.start), SLICE);
        buffer_add_span(&handler->out, rest);
        piece->extent.start += rest.length;
        handler->next_piece += piece->extent.start == piece->extent.end;
    }
    *data = buffer_span(&handler->out);
    handler->sent = data->length;
    return data->length ? RESPONSE_DATA : RESPONSE_END;
}

static void stop_fetching(struct registry_handler *handler, struct package_index *index)
{
    if (handler->is_fetching)
        index_cache_end(handler->index_cache, handler->index_key, index,
                        handler->request->task->loop->now);
    handler->is_fetching = false;
    if (handler->index_cache->first_reader == handler)
        handler->index_cache->first_reader = NULL;
}

static enum response_event fail_to_read(struct registry_handler *handler, const char *problem)
{
    stop_fetching(handler, NULL);
    return exchange_fail(&handler->subrequest, REASON_BAD_METADATA, problem);
}

static enum response_event take_index(struct registry_handler *handler)
{
    struct package_index *index = handler->index;
    const char *problem = !gzip_is_whole(handler->gzip)
                              ? "its gzip is cut short"
                              : handler->match.packages->ecosystem->read(index, span_of(""));
    struct arena scratch = {0};

    if (problem)
        return fail_to_read(handler, problem);
    handler->index = NULL;
    stop_fetching(handler, index);
    exchange_clear(&handler->subrequest);
    enum response_event event = handler->match.route.kind == ROUTE_INDEX
                                    ? edit(handler, index, &scratch)
                                    : artifact_begin(handler, index);
    arena_free(&scratch);
    return event;
}

/* Takes a slice off what is unread. Returns NULL, or what is wrong. */
static const char *take_slice(struct registry_handler *handler, struct buffer *decoded,
                              struct span *slice)
{
    if (!handler->gzip) {
        *slice = span_first(handler->unread, SLICE);
        handler->unread = span_after(handler->unread, SLICE);
        return NULL;
    }
    bool is_sound = gzip_decode(handler->gzip, handler->unread, decoded);
    handler->unread = (struct span){0};
    *slice = buffer_span(decoded);
    return is_sound ? NULL : "its gzip is damaged";
}

/* While memory is short, one index at a time is read on, so that it can be finished and freed. */
static bool must_wait_for_memory(struct registry_handler *handler)
{
    if (memory_budget_pressure(handler->request->sandbox) < PRESSURE_SLOW)
        return false;
    if (!handler->index_cache->first_reader)
        handler->index_cache->first_reader = handler;
    return handler->index_cache->first_reader != handler;
}

static enum response_event read_body(struct registry_handler *handler, struct span *data)
{
    const struct ecosystem *ecosystem = handler->match.packages->ecosystem;
    struct span slice;
    struct buffer decoded = {0};

    (void)data;
    if (must_wait_for_memory(handler)) {
        timer_set(&handler->pause, MEMORY_PAUSE);
        return RESPONSE_WAIT;
    }
    if (!handler->unread.length && !gzip_has_more(handler->gzip)) {
        enum response_event event = subrequest_receive(handler, &handler->unread);
        return event == RESPONSE_END    ? take_index(handler)
               : event == RESPONSE_DATA ? RESPONSE_AGAIN
                                        : event;
    }
    if (++handler->slices % SLICES_PER_TURN == 0)
        return registry_handler_yield(handler);
    const char *problem = take_slice(handler, &decoded, &slice);
    if (!problem && slice.length)
        problem = ecosystem->read(handler->index, slice);
    if (ecosystem->edits_in_place && handler->match.route.kind == ROUTE_INDEX)
        spool_add(&handler->spool, slice);
    buffer_free(&decoded);
    if (!problem && handler->index->length > MAX_DOCUMENT)
        problem = "it is over 1 GiB";
    return problem ? fail_to_read(handler, problem) : RESPONSE_AGAIN;
}

static enum response_event read_head(struct registry_handler *handler, struct span *data)
{
    const struct head *response = &handler->subrequest.response;
    enum response_event event = subrequest_receive(handler, data);

    if (event != RESPONSE_HEAD)
        return event;
    if (response->status >= 400) {
        stop_fetching(handler, NULL);
        return handler->match.route.kind != ROUTE_INDEX && response->status == 404
                   ? artifact_begin(handler, NULL)
                   : registry_handler_answer(handler, response->status);
    }
    struct span coding = registry_handler_field(handler, response, "Content-Encoding");
    if (response->status != 200 ||
        (coding.length && !span_is_nocase(coding, "gzip") && !span_is_nocase(coding, "identity")))
        return fail_to_read(handler, "it has a status or an encoding that was not asked for");
    if (span_is_nocase(coding, "gzip"))
        handler->gzip = gzip_decoder_new(false);
    handler->index = package_index_new(handler->match.route.name, handler->subrequest_url,
                                       registry_handler_field(handler, response, "Content-Type"));
    return registry_handler_next_step(handler, read_body);
}

/* A file that the kept index does not list may be new, so it gets one fresh look. */
static enum response_event find_index(struct registry_handler *handler, struct span *data)
{
    const struct package_policy *packages = handler->match.packages;
    const struct route *route = &handler->match.route;
    bool is_index = route->kind == ROUTE_INDEX;
    int64_t when;
    const struct package_index *index =
        is_index ? NULL : index_cache_find(handler->index_cache, handler->index_key, &when);

    (void)data;
    if (index && (when > handler->began ||
                  (when + MAX_INDEX_AGE > handler->began && package_index_find(index, route->key))))
        return artifact_begin(handler, index);
    if (!is_index && index_cache_wait(handler->index_cache, handler->index_key, &handler->waiter,
                                      handler->request->task))
        return RESPONSE_WAIT;
    index_cache_begin(handler->index_cache, handler->index_key);
    handler->is_fetching = true;
    struct span asked =
        is_index ? registry_handler_field(handler, handler->outer->head, "Accept") : span_of("");
    subrequest_begin(handler, handler->index_url,
                     packages->ecosystem->accept(
                         is_index && (!asked.length || route->key) ? span_of("*/*") : asked,
                         package_policy_needs_dates(packages)));
    return registry_handler_next_step(handler, read_head);
}

enum response_event index_begin(struct registry_handler *handler)
{
    const struct registry_match *match = &handler->match;
    const struct package_policy *packages = match->packages;
    struct arena *arena = &handler->request->arena;

    /* A place that has only files belongs to the index before it. The first has one. */
    for (handler->index_registry = match->registry; !handler->index_registry->index;)
        handler->index_registry--;
    const struct registry *source = subrequest_is_mirrored(handler, handler->index_registry)
                                        ? &packages->mirror->registry
                                        : handler->index_registry;
    const char *base = source->text;
    if (match->is_on_other_port && match->route.kind == ROUTE_INDEX && source == match->registry)
        base = arena_format(
            arena, "%s://%s%.*s", scheme_name(handler->asked.scheme),
            host_format(&handler->asked.host, handler->asked.port, (char[AUTHORITY_TEXT]){0}),
            SPAN_ARGS(source->base.path));
    handler->index_url = arena_format(arena, "%s%s%s", base, source->index,
                                      packages->ecosystem->index_path(match->route.name, arena));
    handler->index_key =
        arena_format(arena, "%d%s", package_policy_needs_dates(packages), handler->index_url);
    return registry_handler_next_step(handler, find_index);
}

size_t index_memory(const struct registry_handler *handler)
{
    return package_index_memory(handler->index) + spool_memory(&handler->spool) +
           arena_memory(&handler->filtered.arena) + handler->filtered.text.capacity +
           gzip_decoder_memory(handler->gzip);
}

void index_free(struct registry_handler *handler)
{
    waiter_cancel(&handler->waiter);
    stop_fetching(handler, NULL);
    package_index_free(handler->index);
    gzip_decoder_free(handler->gzip);
    spool_free(&handler->spool);
    filtered_index_free(&handler->filtered);
}
