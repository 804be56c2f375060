#include "audit/read/verifier.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"

void verifier_begin(struct verifier *verifier)
{
    TAILQ_INIT(&verifier->chains);
}

static void detach_chain(struct verifier *verifier, struct checked_chain *chain)
{
    table_remove(&verifier->by_head, span_of(chain->head));
    TAILQ_REMOVE(&verifier->chains, chain, link);
}

static void end_chain(struct verifier *verifier, struct checked_chain *chain)
{
    verifier->on_end(verifier->context, chain);
    free(chain);
}

static void evict_chain(struct verifier *verifier, struct checked_chain *chain)
{
    detach_chain(verifier, chain);
    end_chain(verifier, chain);
}

static struct checked_chain *new_chain(struct verifier *verifier, const struct entry *entry)
{
    struct checked_chain *chain = memory_new(sizeof(*chain));

    if (verifier->by_head.count == VERIFIER_MAX_CHAINS)
        evict_chain(verifier, TAILQ_FIRST(&verifier->chains));
    snprintf(chain->sandbox, sizeof(chain->sandbox), "%s", entry->sandbox);
    snprintf(chain->instance, sizeof(chain->instance), "%s", entry->instance);
    chain->first_seq = entry->seq;
    return chain;
}

/*
 * Guesses the chain of a record whose `prev` matches no chain's head. The guess is the chain with
 * the same instance. A named sandbox's records have another instance than their chain, so the
 * fallback is the most recently extended chain.
 */
static struct checked_chain *guess_chain(struct verifier *verifier, const struct entry *entry)
{
    struct checked_chain *chain;

    TAILQ_FOREACH (chain, &verifier->chains, link)
        if (strcmp(chain->instance, entry->instance) == 0)
            return chain;
    chain = TAILQ_LAST(&verifier->chains, checked_chains);
    return chain && (!verifier->takes_partial || chain->seq < entry->seq ||
                     strcmp(chain->sandbox, entry->sandbox) == 0 || entry->line_number > 1)
               ? chain
               : NULL;
}

/* `chain` may be NULL. */
static void describe_break(const struct checked_chain *chain, const struct entry *entry,
                           struct error *why)
{
    unsigned long long seq = entry->seq, last = chain ? chain->seq : 0;

    if (!chain)
        error_set(why,
                  "record %llu continues no chain in these files; name the earlier files too, or "
                  "use --partial if they are gone",
                  seq);
    else if (seq == last + 1)
        error_set(why, "record %llu does not have the hash of record %llu, so one was changed", seq,
                  last);
    else if (seq == last + 2)
        error_set(why, "record %llu is missing", last + 1);
    else if (seq > last)
        error_set(why, "records %llu to %llu are missing", last + 1, seq - 1);
    else
        error_set(why, "record %llu comes after record %llu, so it was moved or repeated", seq,
                  last);
}

static bool is_first_of_chain(const struct entry *entry)
{
    return entry->seq == 1 && strlen(entry->prev) == SHA256_TEXT - 1 &&
           strspn(entry->prev, "0") == SHA256_TEXT - 1;
}

/* Returns the record's chain, detached from the verifier. Sets `why` if the record breaks it. */
static struct checked_chain *find_chain(struct verifier *verifier, const struct entry *entry,
                                        struct error *why)
{
    if (entry_is(entry, EVENT_START)) {
        if (!is_first_of_chain(entry))
            error_set(why, "this start record does not begin a chain");
        return new_chain(verifier, entry);
    }
    struct checked_chain *chain = table_get(&verifier->by_head, span_of(entry->prev));
    if (!chain || chain->seq + 1 != entry->seq) {
        chain = chain ? chain : guess_chain(verifier, entry);
        if (chain || !verifier->takes_partial || entry->line_number > 1)
            describe_break(chain, entry, why);
    }
    if (chain)
        detach_chain(verifier, chain);
    return chain ? chain : new_chain(verifier, entry);
}

void verifier_add(struct verifier *verifier, const struct entry *entry)
{
    struct error why;

    why.text[0] = '\0';
    struct checked_chain *chain = find_chain(verifier, entry, &why);
    sha256_text(entry->line, chain->head);
    struct checked_chain *duplicate = table_get(&verifier->by_head, span_of(chain->head));
    if (duplicate) {
        evict_chain(verifier, duplicate);
        error_set(&why, "record %llu is repeated", (unsigned long long)entry->seq);
    }
    if (why.text[0]) {
        chain->breaks++;
        verifier->on_break(verifier->context, entry, why.text);
    }
    chain->seq = entry->seq;
    chain->records++;
    chain->losses += entry_is(entry, EVENT_LOST);
    chain->has_stopped = entry_is(entry, EVENT_STOP);
    if (chain->has_stopped) {
        end_chain(verifier, chain);
        return;
    }
    table_put(&verifier->by_head, span_of(chain->head), chain);
    TAILQ_INSERT_TAIL(&verifier->chains, chain, link);
}

void verifier_finish(struct verifier *verifier)
{
    while (!TAILQ_EMPTY(&verifier->chains))
        evict_chain(verifier, TAILQ_FIRST(&verifier->chains));
    table_free(&verifier->by_head, NULL);
}
