/*
 * Loads a directory of OSV records. It is first reduced to lines, which a snapshot keeps:
 *
 * ECOSYSTEM <tab> NAME <tab> ID <tab> BOUND..., such as "=1.0" or "g1.0 <tab> <2.0"
 */
#include <errno.h>
#include <fts.h>
#include <string.h>

#include "base/json_object.h"
#include "rules/packages/policy.h"

#define FAULT "!"

static bool is_word(const char *text)
{
    return text && text[0] && !strpbrk(text, "\t\n");
}

static int compare_events(const struct versioning *versioning, const json_t *a, const json_t *b)
{
    const char *one = json_string_value(json_object_iter_value(json_object_iter((json_t *)a)));
    const char *other = json_string_value(json_object_iter_value(json_object_iter((json_t *)b)));

    if (!one || !other || strcmp(one, "0") == 0 || strcmp(other, "0") == 0)
        return (one && strcmp(one, "0") != 0) - (other && strcmp(other, "0") != 0);
    return versioning->compare(one, other);
}

/* Events need not be in order. */
static void add_range(const struct versioning *versioning, const json_t *events,
                      const char *opening, struct buffer *out)
{
    json_t *sorted = json_array();
    bool is_open = false;

    JSON_FOREACH (event, events) {
        size_t place = json_array_size(sorted);
        while (place && compare_events(versioning, json_array_get(sorted, place - 1), event) > 0)
            place--;
        json_array_insert(sorted, place, event);
    }
    JSON_FOREACH (event, sorted) {
        const char *introduced = json_get_string(event, "introduced"),
                   *fixed = json_get_string(event, "fixed"),
                   *last = json_get_string(event, "last_affected");
        if (!is_open && is_word(introduced))
            buffer_format(out, strcmp(introduced, "0") == 0 ? "%s" : "%s\tg%s", opening,
                          introduced);
        if (is_open && (is_word(fixed) || is_word(last)))
            buffer_format(out, "\t%c%s\n", is_word(fixed) ? '<' : 'l',
                          is_word(fixed) ? fixed : last);
        is_open = is_open ? !is_word(fixed) && !is_word(last) : is_word(introduced);
    }
    buffer_add(out, "\n", is_open);
    json_decref(sorted);
}

static void add_affected(const json_t *affected, const char *id, struct buffer *out)
{
    const json_t *package = json_object_get(affected, "package");
    struct buffer opening = {0};

    for (size_t i = 0; i < ECOSYSTEM_COUNT && is_word(json_get_string(package, "name")); i++) {
        if (!ECOSYSTEMS[i]->osv_name ||
            !span_is(span_of(json_get_string(package, "ecosystem")), ECOSYSTEMS[i]->osv_name))
            continue;
        buffer_format(&opening, "%s\t%s\t%s", ECOSYSTEMS[i]->name, json_get_string(package, "name"),
                      id);
        JSON_FOREACH (version, json_object_get(affected, "versions"))
            if (is_word(json_string_value(version)))
                buffer_format(out, "%s\t=%s\n", buffer_text(&opening), json_string_value(version));
        JSON_FOREACH (range, json_object_get(affected, "ranges"))
            if (!span_is(span_of(json_get_string(range, "type")), "GIT"))
                add_range(ECOSYSTEMS[i]->versioning, json_object_get(range, "events"),
                          buffer_text(&opening), out);
    }
    buffer_free(&opening);
}

static bool add_record(const char *path, struct buffer *out, struct error *error)
{
    json_t *record = json_read_object_file(path, error);
    bool is_record = record && (is_word(json_get_string(record, "id")) ||
                                error_set(error, "%s is not an OSV record: it has no id", path));

    JSON_FOREACH (affected, is_record && !json_object_get(record, "withdrawn")
                                ? json_object_get(record, "affected")
                                : NULL)
        add_affected(affected, json_get_string(record, "id"), out);
    json_decref(record);
    return is_record;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* An error becomes the only line, so that loading fails. A skipped record would deny nothing. */
static bool reduce_to_lines(const char *folder, struct buffer *out)
{
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    struct error error = {0};
    size_t records = 0;

    for (FTSENT *entry; tree && !error.text[0] && (entry = fts_read(tree));) {
        errno = entry->fts_errno;
        if (entry->fts_level && entry->fts_name[0] == '.')
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_NS ||
                 entry->fts_info == FTS_ERR)
            error_system(&error, "read %s", entry->fts_path);
        else if (entry->fts_info == FTS_F && span_ends(span_of(entry->fts_name), ".json"))
            records += add_record(entry->fts_path, out, &error);
    }
    if (tree)
        fts_close(tree);
    if (!error.text[0] && !records)
        error_set(&error, "%s has no OSV records, which are files named *.json; unpack any archive",
                  folder);
    if (error.text[0]) {
        buffer_clear(out);
        buffer_format(out, FAULT "%s", error.text);
    }
    return true;
}

static void add_line(struct span line, struct package_policy *packages, struct arena *arena)
{
    struct package_rule *rule = arena_new(arena, sizeof(*rule));
    struct span field;

    span_cut(&line, '\t', &field);
    rule->name = ecosystem_normalize(packages->ecosystem, field, arena);
    span_cut(&line, '\t', &field);
    rule->text = arena_span(arena, field);
    rule->source = rule->text;
    while (line.length) {
        span_cut(&line, '\t', &field);
        char sign = field.data[0];
        versions_add(&rule->range, arena,
                     sign == '='   ? EQUAL
                     : sign == '<' ? BELOW
                     : sign == 'l' ? BELOW | EQUAL
                                   : ABOVE | EQUAL,
                     arena_span(arena, span_after(field, 1)));
    }
    if (!strchr(rule->name, '*'))
        package_rules_add(&packages->advisories, rule);
}

bool advisories_load(const struct policy_sources *sources, const char *folder,
                     struct package_policy *packages, struct arena *arena, struct buffer *digested,
                     struct error *error)
{
    struct buffer lines = {0};
    bool loaded = sources_derive(sources, reduce_to_lines, folder, &lines) ||
                  error_system(error, "read %s", folder);

    if (span_starts(buffer_span(&lines), FAULT))
        loaded = error_set(error, "%s", buffer_text(&lines) + 1);
    for (struct span rest = buffer_span(&lines), line, name;
         loaded && span_cut(&rest, '\n', &line);)
        if (span_cut(&line, '\t', &name) && span_is(name, packages->ecosystem->name))
            add_line(line, packages, arena);
    packages->advisories.is_given = true;
    buffer_add_span(digested, buffer_span(&lines));
    buffer_free(&lines);
    return loaded;
}
