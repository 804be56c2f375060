#include "cli/log/needs.h"

#include <stdlib.h>
#include <string.h>

#include "cli/log/recall.h"
#include "cli/log/text.h"
#include "rules/outline.h"
#include "rules/packages/recognize.h"
#include "rules/special.h"
#include "rules/yaml/write.h"

enum {
    MAX_METHODS = 8,
    NO_PRESET = -1,
    MAX_ALIGNED = 60
};

/* What is known of a host as a whole. */
struct site {
    unsigned whole_schemes; /* that are wanted without limits, on their usual ports */
    bool was_contacted, has_allowed_requests;
};

/* Of one host, scheme and port. */
struct want {
    struct site *site;
    const char *authority; /* without a usual port */
    enum scheme scheme;    /* unknown for a look-up, and for a connection that showed nothing */
    bool is_usual, is_lookup, was_refused;
    bool is_whole;               /* its requests are not known */
    const char *private_address; /* may be NULL */
    const char *registry_rule;   /* preset:NAME=URL, if it was recognised as one; or NULL */
    bool may_be_registry;
    int preset;
    uint64_t count;
    struct outline *outlines;
    size_t outline_count;
};

void needs_init(struct needs *needs, const struct known *known, bool reads_plain_http)
{
    *needs = (struct needs){
        .known = known,
        .reads_plain_http = reads_plain_http,
        .wants = {.row_size = sizeof(struct want), .limit = NEEDS_MAX},
        .sites = {.row_size = sizeof(struct site), .limit = 10 * NEEDS_MAX},
        .rules = {.row_size = sizeof(struct proposal), .limit = MAX_METHODS * NEEDS_MAX},
        .advice = {.row_size = sizeof(struct proposal), .limit = NEEDS_MAX_ADVICE},
        .spoiled = memory_new(known->count * sizeof(bool)),
        .empty = policy_new()};
    machine_read(&needs->machine, &(struct error){0});
}

static void advise(struct needs *needs, const struct entry *entry)
{
    struct explanation explanation;
    struct buffer line = {0};
    bool is_new;

    recall_explanation(entry, needs->empty, &explanation);
    explain_in_one_line(&explanation, &line);
    struct proposal *advice = roll_row(&needs->advice, buffer_span(&line), &is_new);
    if (is_new)
        advice->note = arena_span(&needs->advice.arena, buffer_span(&line));
    if (advice)
        advice->count += entry->count;
    buffer_free(&line);
}

/*
 * A pasted rule must not open the host itself or a cloud's credentials to whoever asked for them.
 */
static bool is_fit_for_rule(const struct needs *needs, const struct entry *entry,
                            const struct recalled *recalled)
{
    const struct address *address = recalled->facts.address;
    const char *name = recalled->url.host.name;
    enum address_class class = address ? special_class(address) : ADDRESS_PUBLIC;

    if (address && machine_has_address(&needs->machine, address))
        return false;
    if (strcmp(name, OWN_HOST) == 0 || strcmp(name, "localhost") == 0 ||
        span_ends(span_of(name), ".localhost") || !name_is_made_of(span_of(name), "._-:") ||
        (!entry->port && !entry_is_query(entry)))
        return false;
    if (address && entry_is_query(entry)) /* a "name" that a rule would take for an address */
        return false;
    if (entry->reason == REASON_PRIVATE_ADDRESS)
        return class == ADDRESS_PRIVATE;
    if (recalled->url.host.address.family && entry->verdict == VERDICT_DENY &&
        class != ADDRESS_PUBLIC && class != ADDRESS_PRIVATE)
        return false;
    return entry->reason == REASON_NO_RULE || entry->reason == REASON_NOT_HTTP ||
           (entry->reason == REASON_FENCE && strcmp(entry->protocol, "tcp") == 0);
}

/* A registry's preset refuses to publish, whatever else the policy allows. */
static int find_preset(struct needs *needs, const struct facts *facts)
{
    for (size_t i = 0; i < needs->known->count; i++) {
        const struct policy *policy = needs->known->presets[i].policy;
        struct arena arena = {0};
        struct claim claim =
            facts->method.length ? stocks_claim(policy, facts->url, &arena) : (struct claim){0};
        bool is_refused = claim.stock && stock_judge_request(&claim, facts->method, &arena).why;

        arena_free(&arena);
        needs->spoiled[i] |= is_refused;
        if (!is_refused && engine_decide(policy, facts).answer != ANSWER_DENY)
            return (int)i;
    }
    return NO_PRESET;
}

static struct site *find_site(struct needs *needs, const struct entry *entry)
{
    bool is_new;

    return roll_row(&needs->sites, span_of(entry->host), &is_new);
}

static void add_request(struct want *want, const struct facts *facts, struct arena *arena)
{
    struct outline *outline = NULL;

    for (size_t i = 0; i < want->outline_count; i++)
        if (span_is(facts->method, want->outlines[i].method))
            outline = &want->outlines[i];
    want->is_whole |=
        !outline && (want->outline_count == MAX_METHODS || !outline_can_name(facts->method));
    if (want->is_whole)
        return;
    if (!outline) {
        outline = ARENA_PUSH(arena, want->outlines, want->outline_count);
        outline->method = arena_span(arena, facts->method);
    }
    outline_add(outline, facts->url->path, arena);
}

static struct want *find_want(struct needs *needs, const struct want *model)
{
    struct buffer key = {0};
    bool is_new;

    buffer_format(&key, "%s %d %d %d %d %s", model->authority, model->scheme, model->is_lookup,
                  model->preset, model->private_address != NULL,
                  model->registry_rule ? model->registry_rule : "");
    struct want *want = roll_row(&needs->wants, buffer_span(&key), &is_new);
    buffer_free(&key);
    if (!is_new)
        return want;
    *want = *model;
    want->authority = arena_text(&needs->wants.arena, model->authority);
    if (model->private_address)
        want->private_address = arena_text(&needs->wants.arena, model->private_address);
    if (model->registry_rule)
        want->registry_rule = arena_text(&needs->wants.arena, model->registry_rule);
    return want;
}

static void add_want(struct needs *needs, const struct entry *entry, struct recalled *recalled)
{
    const struct url *url = &recalled->url;
    char authority[AUTHORITY_TEXT];
    struct want model = {.site = find_site(needs, entry),
                         .authority = authority,
                         .scheme = recall_is_unopened(entry) ? SCHEME_UNKNOWN : url->scheme,
                         .is_lookup = entry_is_query(entry),
                         .was_refused = entry->verdict == VERDICT_DENY};

    model.is_usual =
        model.scheme ? !url_unusual_port(url) : !url->port || url->port == 80 || url->port == 443;
    host_format(&url->host, model.is_usual ? 0 : url->port, authority);
    if (entry->reason == REASON_PRIVATE_ADDRESS ||
        (url->host.address.family && special_class(&url->host.address) == ADDRESS_PRIVATE))
        model.private_address = url->host.address.family ? url->host.name : entry->address;
    else
        recalled->facts.address = url->host.address.family ? &url->host.address : NULL;
    /* A plain preset is left to find_preset(), which sees whether all requests fit it. */
    const char *rule = recognition_read(entry->detail).rule;
    model.registry_rule = rule && strchr(rule, '=') ? rule : NULL;
    model.preset = model.registry_rule || (model.is_lookup && !model.was_refused)
                       ? NO_PRESET
                       : find_preset(needs, &recalled->facts);
    struct want *want = model.site ? find_want(needs, &model) : NULL;
    if (!want)
        return;
    want->site->was_contacted |= !model.is_lookup;
    want->may_be_registry |= strcmp(entry->detail, DETAIL_MAY_BE_REGISTRY) == 0;
    want->count += entry->count;
    add_request(want, &recalled->facts, &needs->wants.arena);
}

void needs_add(struct needs *needs, const struct entry *entry)
{
    struct recognition registry = recognition_read(entry->detail);
    bool is_expansion = entry->reason == REASON_NO_RULE && entry->detail[0] && !registry.why &&
                        strcmp(entry->detail, DETAIL_MAY_BE_REGISTRY) != 0;
    struct recalled recalled;

    /* Resolvers ask for other types alongside, and try their search domains. */
    if (entry_is(entry, EVENT_DNS) &&
        (!entry_is_query(entry) || strcmp(entry->type, "A") != 0 || is_expansion) &&
        !(entry_is_query(entry) && strcmp(entry->detail, DETAIL_NOT_SPELLED_OUT) == 0))
        return;
    if (!registry.fix && recall_facts(entry, &recalled) && is_fit_for_rule(needs, entry, &recalled))
        add_want(needs, entry, &recalled);
    else if (entry_is_refusal(entry))
        advise(needs, entry);
}

void needs_notice(struct needs *needs, const struct entry *entry)
{
    struct site *site =
        entry_is_contact(entry) || entry_is(entry, EVENT_PACKET) ? find_site(needs, entry) : NULL;

    if (!site)
        return;
    site->was_contacted = true;
    site->has_allowed_requests |= entry->verdict == VERDICT_ALLOW && entry_is(entry, EVENT_REQUEST);
}

/* Takes the rule out of the buffer. */
static void propose(struct needs *needs, struct buffer *rule, uint64_t count, const char *note)
{
    bool is_new;
    struct proposal *proposal = roll_row(&needs->rules, buffer_span(rule), &is_new);

    if (is_new)
        *proposal = (struct proposal){.rule = arena_span(&needs->rules.arena, buffer_span(rule)),
                                      .note = note};
    if (proposal)
        proposal->count += count;
    buffer_free(rule);
}

/* `outline` is NULL for the whole host. */
static void propose_rule(struct needs *needs, const struct want *want,
                         const struct outline *outline, const char *note)
{
    struct arena *arena = &needs->rules.arena;
    bool is_bare = !want->scheme || (want->is_usual && !outline && !want->private_address &&
                                     want->site->whole_schemes == (SCHEME_HTTP | SCHEME_HTTPS));
    const char *target =
        is_bare ? want->authority
                : arena_format(arena, "%s://%s", scheme_name(want->scheme), want->authority);
    struct buffer rule = {0};

    if (span_starts(span_of(target), "preset:")) /* a host of that name, with a port */
        target = arena_format(arena, "preset.%s", strchr(target, ':'));
    if (want->private_address)
        note = arena_format(arena, "%s is a private address", want->private_address);
    if (!outline && !want->private_address) {
        yaml_add_text(&rule, target, false);
    } else {
        buffer_add_text(&rule, "{host: ");
        yaml_add_text(&rule, target, true);
        if (outline)
            outline_write(outline, &rule);
        buffer_add_text(&rule, want->private_address ? ", allow_private: true}" : "}");
    }
    propose(needs, &rule, outline ? outline->count : want->count, note);
}

static void propose_for(struct needs *needs, const struct want *want)
{
    static const struct outline least = {
        .method = "HEAD", .paths = {"/"}, .path_count = 1, .count = 1};
    struct buffer rule = {0};

    if (want->is_lookup && want->site->was_contacted)
        return;
    if (want->registry_rule) {
        yaml_add_text(&rule, want->registry_rule, false);
        propose(needs, &rule, want->count, "a registry, under the policy's package rules");
    } else if (want->preset != NO_PRESET) {
        buffer_add_text(&rule, needs->known->presets[want->preset].name);
        propose(needs, &rule, want->count, needs->known->presets[want->preset].summary);
    } else if (want->is_lookup && !want->was_refused) {
        propose_rule(needs, want, &least, "it was only looked up");
    } else if (want->is_whole) {
        propose_rule(needs, want, NULL,
                     want->scheme == SCHEME_TCP ? "any protocol, unread"
                     : want->may_be_registry    ? DETAIL_MAY_BE_REGISTRY
                                                : "");
    } else {
        for (size_t i = 0; i < want->outline_count; i++)
            propose_rule(needs, want, &want->outlines[i], "");
    }
}

static int compare_wants(const void *first, const void *second)
{
    const struct want *a = first, *b = second;
    int order = larger_first(a->preset != NO_PRESET, b->preset != NO_PRESET);

    order = order ? order : a->preset - b->preset;
    order = order ? order : strcmp(a->authority, b->authority);
    return order ? order : (int)a->scheme - (int)b->scheme;
}

void needs_finish(struct needs *needs)
{
    ROLL_FOREACH (struct want, want, &needs->wants) {
        if (want->preset != NO_PRESET && needs->spoiled[want->preset])
            want->preset = NO_PRESET;
        want->is_whole |= want->scheme == SCHEME_HTTP && !needs->reads_plain_http &&
                          !want->site->has_allowed_requests;
        if (want->is_whole && want->is_usual && !want->is_lookup && !want->private_address &&
            want->preset == NO_PRESET && !want->registry_rule)
            want->site->whole_schemes |= want->scheme ? want->scheme : SCHEME_HTTP | SCHEME_HTTPS;
    }
    roll_sort(&needs->wants, compare_wants);
    ROLL_FOREACH (const struct want, want, &needs->wants)
        propose_for(needs, want);
}

bool needs_are_whole(const struct needs *needs)
{
    return !needs->wants.turned_away && !needs->sites.turned_away;
}

void needs_write_rules(const struct needs *needs, const char *opening, struct buffer *out)
{
    size_t width = 0;

    ROLL_FOREACH (const struct proposal, proposal, &needs->rules)
        if (strlen(proposal->rule) > width && strlen(proposal->rule) <= MAX_ALIGNED)
            width = strlen(proposal->rule);
    ROLL_FOREACH (const struct proposal, proposal, &needs->rules)
        buffer_format(out, "%s%-*s  # %llu time%s%s%s\n", opening, (int)width, proposal->rule,
                      (unsigned long long)proposal->count, plural(proposal->count),
                      proposal->note[0] ? "; " : "", proposal->note);
}

void needs_write_advice(const struct needs *needs, struct buffer *out)
{
    if (needs->advice.count)
        buffer_add_text(out, "# Refused, and left for you to judge:\n");
    ROLL_FOREACH (const struct proposal, advice, &needs->advice)
        buffer_format(out, "#   %s (%llu time%s)\n", advice->note,
                      (unsigned long long)advice->count, plural(advice->count));
    if (needs->advice.turned_away)
        buffer_add_text(out, "#   and more; postern log show --verdict deny lists them\n");
}

void needs_free(struct needs *needs)
{
    roll_free(&needs->wants);
    roll_free(&needs->sites);
    roll_free(&needs->rules);
    roll_free(&needs->advice);
    free(needs->spoiled);
    machine_free(&needs->machine);
    policy_release(needs->empty);
}
