/* A clerk's work on catalogs: finding or reading one, and sending its edition. */
#include <string.h>

#include "base/system.h"
#include "proxy/budget.h"
#include "proxy/http/gzip.h"
#include "proxy/packages/desk.h"

enum {
    MAX_DOCUMENT = 1024 * 1024 * 1024,
    MAX_CATALOG_AGE = 3600 * 1000, /* for a file that it lists */
    SLICE = 64 * 1024,             /* bytes that are handled at a time */
    SLICES_PER_TURN = 8,
    MEMORY_PAUSE = 20, /* milliseconds */
};

struct survey {
    const char **refusals;
    struct ruling highest; /* on the highest version that is refused */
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

static struct survey judge_all(const struct clerk *clerk, const struct catalog *catalog,
                               struct arena *arena)
{
    const struct stock *stock = clerk->judge;
    const struct versioning *versioning = stock->ecosystem->versioning;
    struct survey survey = {.refusals = arena_new(arena, catalog->count * sizeof(const char *))};
    int64_t now = system_date();

    for (size_t i = 0; i < catalog->count && stock_restricts(stock); i++) {
        const struct release *release = catalog->releases[i];
        if (!release->version)
            continue;
        struct ruling ruling =
            stock_judge_release(stock, catalog->name, release->version, release, now, arena);
        const struct release **best = ruling.why ? &survey.highest_refused : &survey.newest_allowed;
        survey.refusals[i] =
            ruling.why ? arena_format(arena, PROXY_NAME " refuses it: %s", ruling.why) : NULL;
        ++*(ruling.why ? &survey.refused : &survey.allowed);
        if (is_higher(versioning, release, *best)) {
            *best = release;
            survey.highest = ruling.why ? ruling : survey.highest;
        }
    }
    return survey;
}

static struct ruling advise(struct clerk *clerk, const struct survey *survey, struct ruling ruling)
{
    struct arena *arena = &clerk->request->arena;

    ruling.why = survey->newest_allowed
                     ? arena_format(arena, "%s; the newest allowed version is %s", ruling.why,
                                    survey->newest_allowed->version)
                     : arena_format(arena, "%s; no version is allowed", ruling.why);
    ruling.subject = arena_text(arena, ruling.subject);
    ruling.fix = arena_text(arena, ruling.fix);
    return ruling;
}

struct ruling index_add_advice(struct clerk *clerk, const struct catalog *catalog,
                               struct ruling ruling)
{
    struct arena scratch = {0};
    struct survey survey = judge_all(clerk, catalog, &scratch);

    ruling = advise(clerk, &survey, ruling);
    arena_free(&scratch);
    return ruling;
}

static const char *make_notice(struct clerk *clerk, const struct survey *survey)
{
    struct ruling ruling = advise(clerk, survey, survey->highest);
    char *notice =
        arena_format(&clerk->request->arena, PROXY_NAME " hid %zu version%s, among them %s: %s",
                     survey->refused, survey->refused > 1 ? "s" : "", ruling.subject, ruling.why);

    for (char *c = notice; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
    return notice;
}

/* A client that says nothing of a refused index gets it whole, and hears of it at the file. */
static enum part edit(struct clerk *clerk, const struct catalog *catalog, struct arena *scratch)
{
    const struct stock *stock = clerk->claim.stock;
    const struct route *route = &clerk->claim.route;
    struct survey survey = judge_all(clerk, catalog, scratch);
    const struct release *chosen = route->key ? catalog_find(catalog, route->key) : NULL;
    struct ruling ruling = chosen
                               ? stock_judge_release(clerk->judge, catalog->name, chosen->version,
                                                     chosen, system_date(), scratch)
                               : (struct ruling){0};
    bool is_mirrored = leg_is_mirrored(clerk, clerk->index_registry);

    if (survey.refused && !survey.allowed && !clerk->has_silent_client && !ruling.why)
        ruling = survey.highest;
    if (ruling.why)
        return clerk_refuse(clerk, advise(clerk, &survey, ruling));
    if (!survey.allowed)
        memset(survey.refusals, 0, catalog->count * sizeof(const char *));
    struct view_of_catalog view = {
        .catalog = catalog,
        .route = route,
        .refusals = survey.refusals,
        .accept = clerk_field(clerk, clerk->outer->head, "Accept"),
        .index_registry = is_mirrored ? clerk->index_registry : NULL,
        .file_registry = is_mirrored ? &stock->registries[stock->registry_count > 1] : NULL};
    if (!stock->ecosystem->edit(&view, &clerk->edition))
        return clerk_answer(clerk, 404);
    return clerk_publish(clerk, survey.refused ? make_notice(clerk, &survey) : NULL);
}

enum part index_send(struct clerk *clerk, struct span *data)
{
    struct edition *edition = &clerk->edition;

    if (++clerk->slices % SLICES_PER_TURN == 0)
        return clerk_yield(clerk);
    while (clerk->next_piece < edition->count && buffer_length(&clerk->out) < SLICE) {
        struct piece *piece = &edition->pieces[clerk->next_piece];
        struct span rest = piece->is_new
                               ? span_after(buffer_span(&edition->text), piece->extent.start)
                               : spool_read(&clerk->spool, piece->extent.start);
        rest = span_first(span_first(rest, piece->extent.end - piece->extent.start), SLICE);
        buffer_add_span(&clerk->out, rest);
        piece->extent.start += rest.length;
        clerk->next_piece += piece->extent.start == piece->extent.end;
    }
    *data = buffer_span(&clerk->out);
    clerk->sent = data->length;
    return data->length ? PART_DATA : PART_END;
}

static void stop_fetching(struct clerk *clerk, struct catalog *catalog)
{
    if (clerk->is_fetching)
        pantry_end(clerk->pantry, clerk->catalog_key, catalog, clerk->request->task->loop->now);
    clerk->is_fetching = false;
    if (clerk->pantry->first_reader == clerk)
        clerk->pantry->first_reader = NULL;
}

static enum part fail_to_read(struct clerk *clerk, const char *problem)
{
    stop_fetching(clerk, NULL);
    return exchange_fail(&clerk->leg, REASON_BAD_METADATA, problem);
}

static enum part take_catalog(struct clerk *clerk)
{
    struct catalog *catalog = clerk->catalog;
    const char *problem = !gzip_is_whole(clerk->gzip)
                              ? "its gzip is cut short"
                              : clerk->claim.stock->ecosystem->read(catalog, span_of(""));
    struct arena scratch = {0};

    if (problem)
        return fail_to_read(clerk, problem);
    clerk->catalog = NULL;
    stop_fetching(clerk, catalog);
    exchange_clear(&clerk->leg);
    enum part part = clerk->claim.route.kind == ROUTE_INDEX ? edit(clerk, catalog, &scratch)
                                                            : file_begin(clerk, catalog);
    arena_free(&scratch);
    return part;
}

/* Takes a slice off what is unread. Returns NULL, or what is wrong. */
static const char *take_slice(struct clerk *clerk, struct buffer *decoded, struct span *slice)
{
    if (!clerk->gzip) {
        *slice = span_first(clerk->unread, SLICE);
        clerk->unread = span_after(clerk->unread, SLICE);
        return NULL;
    }
    bool is_sound = gzip_decode(clerk->gzip, clerk->unread, decoded);
    clerk->unread = (struct span){0};
    *slice = buffer_span(decoded);
    return is_sound ? NULL : "its gzip is damaged";
}

/* While memory is short, one index at a time is read on, so that it can be finished and freed. */
static bool must_wait_for_memory(struct clerk *clerk)
{
    if (budget_pressure(clerk->request->sandbox) < PRESSURE_SLOW)
        return false;
    if (!clerk->pantry->first_reader)
        clerk->pantry->first_reader = clerk;
    return clerk->pantry->first_reader != clerk;
}

static enum part read_body(struct clerk *clerk, struct span *data)
{
    const struct ecosystem *ecosystem = clerk->claim.stock->ecosystem;
    struct span slice;
    struct buffer decoded = {0};

    (void)data;
    if (must_wait_for_memory(clerk)) {
        timer_set(&clerk->pause, MEMORY_PAUSE);
        return PART_WAIT;
    }
    if (!clerk->unread.length && !gzip_has_more(clerk->gzip)) {
        enum part part = leg_receive(clerk, &clerk->unread);
        return part == PART_END ? take_catalog(clerk) : part == PART_DATA ? PART_AGAIN : part;
    }
    if (++clerk->slices % SLICES_PER_TURN == 0)
        return clerk_yield(clerk);
    const char *problem = take_slice(clerk, &decoded, &slice);
    if (!problem && slice.length)
        problem = ecosystem->read(clerk->catalog, slice);
    if (ecosystem->edits_in_place && clerk->claim.route.kind == ROUTE_INDEX)
        spool_add(&clerk->spool, slice);
    buffer_free(&decoded);
    if (!problem && clerk->catalog->length > MAX_DOCUMENT)
        problem = "it is over 1 GiB";
    return problem ? fail_to_read(clerk, problem) : PART_AGAIN;
}

static enum part read_head(struct clerk *clerk, struct span *data)
{
    const struct head *response = &clerk->leg.response;
    enum part part = leg_receive(clerk, data);

    if (part != PART_HEAD)
        return part;
    if (response->status >= 400) {
        stop_fetching(clerk, NULL);
        return clerk->claim.route.kind != ROUTE_INDEX && response->status == 404
                   ? file_begin(clerk, NULL)
                   : clerk_answer(clerk, response->status);
    }
    struct span coding = clerk_field(clerk, response, "Content-Encoding");
    if (response->status != 200 ||
        (coding.length && !span_is_nocase(coding, "gzip") && !span_is_nocase(coding, "identity")))
        return fail_to_read(clerk, "it has a status or an encoding that was not asked for");
    if (span_is_nocase(coding, "gzip"))
        clerk->gzip = gzip_decoder_new();
    clerk->catalog = catalog_new(clerk->claim.route.name, clerk->leg_url,
                                 clerk_field(clerk, response, "Content-Type"));
    return clerk_go(clerk, read_body);
}

/* A file that the kept catalog does not list may be new, so it gets one fresh look. */
static enum part find_catalog(struct clerk *clerk, struct span *data)
{
    const struct stock *stock = clerk->claim.stock;
    const struct route *route = &clerk->claim.route;
    bool is_index = route->kind == ROUTE_INDEX;
    int64_t when;
    const struct catalog *catalog =
        is_index ? NULL : pantry_find(clerk->pantry, clerk->catalog_key, &when);

    (void)data;
    if (catalog && (when > clerk->began ||
                    (when + MAX_CATALOG_AGE > clerk->began && catalog_find(catalog, route->key))))
        return file_begin(clerk, catalog);
    if (!is_index &&
        pantry_wait(clerk->pantry, clerk->catalog_key, &clerk->waiter, clerk->request->task))
        return PART_WAIT;
    pantry_begin(clerk->pantry, clerk->catalog_key);
    clerk->is_fetching = true;
    struct span asked = is_index ? clerk_field(clerk, clerk->outer->head, "Accept") : span_of("");
    leg_begin(
        clerk, clerk->catalog_url,
        stock->ecosystem->accept(is_index && (!asked.length || route->key) ? span_of("*/*") : asked,
                                 stock_needs_dates(stock)));
    return clerk_go(clerk, read_head);
}

enum part index_begin(struct clerk *clerk)
{
    const struct claim *claim = &clerk->claim;
    const struct stock *stock = claim->stock;
    struct arena *arena = &clerk->request->arena;

    /* A place that has only files belongs to the index before it. The first has one. */
    for (clerk->index_registry = claim->registry; !clerk->index_registry->index;)
        clerk->index_registry--;
    const struct registry *source = leg_is_mirrored(clerk, clerk->index_registry)
                                        ? &stock->mirror->registry
                                        : clerk->index_registry;
    clerk->catalog_url = arena_format(arena, "%s%s%s", source->text, source->index,
                                      stock->ecosystem->index_path(claim->route.name, arena));
    clerk->catalog_key = arena_format(arena, "%d%s", stock_needs_dates(stock), clerk->catalog_url);
    return clerk_go(clerk, find_catalog);
}

size_t index_memory(const struct clerk *clerk)
{
    return catalog_memory(clerk->catalog) + spool_memory(&clerk->spool) +
           arena_memory(&clerk->edition.arena) + clerk->edition.text.capacity +
           gzip_decoder_memory(clerk->gzip);
}

void index_free(struct clerk *clerk)
{
    waiter_cancel(&clerk->waiter);
    stop_fetching(clerk, NULL);
    catalog_free(clerk->catalog);
    gzip_decoder_free(clerk->gzip);
    spool_free(&clerk->spool);
    edition_free(&clerk->edition);
}
