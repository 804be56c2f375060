/* `postern log packages`, as a table and as JSON. */
#include <stdio.h>
#include <stdlib.h>

#include "base/date.h"
#include "cli/log/findings.h"
#include "cli/log/purl.h"
#include "cli/log/text.h"

static void print_list(struct findings *findings, bool refused, size_t most)
{
    struct grid grid = {.alignments = "llllll"};
    size_t count = 0;

    ROLL_FOREACH (const struct package, package, &findings->summary.packages) {
        if (refused != (package->why[0] != '\0') || ++count > most)
            continue;
        struct arena scratch = {0};
        struct purl purl = purl_split(package->purl, &scratch);
        if (count == 1)
            grid_add(&grid, "TYPE\t%s\tVERSION\tSANDBOX\tFROM\t%s", refused ? "REFUSED" : "PACKAGE",
                     refused ? "WHY" : "SHA-256");
        grid_add(&grid, "%s\t%s\t%s\t%s%s\t%s\t%s", purl.type, purl.full_name,
                 purl.version[0] ? purl.version : "-", package->sandbox,
                 package->has_more_sandboxes ? " and others" : "", package->host,
                 refused ? package->why : package->sha256);
        arena_free(&scratch);
    }
    if (refused && count)
        putchar('\n');
    if (!refused && !count)
        puts("No download of a package was recorded.");
    grid_print(&grid);
    if (count > most)
        printf("and %zu more; --all lists them\n", count - most);
}

void packages_print(struct findings *findings, size_t most)
{
    print_list(findings, false, most);
    print_list(findings, true, most);
    for (size_t i = 0; i < findings->gap_count; i++)
        printf("%s%s\n", i ? "" : "\n", findings->gaps[i].text);
}

static void set_unless_empty(json_t *object, const char *key, const char *text)
{
    member_set_text(object, key, text[0] ? text : NULL);
}

void packages_to_json(struct findings *findings, json_t *object)
{
    json_t *packages = member_list(object, "packages"), *gaps = member_list(object, "gaps");

    ROLL_FOREACH (const struct package, package, &findings->summary.packages) {
        struct arena scratch = {0};
        struct purl purl = purl_split(package->purl, &scratch);
        json_t *item = json_pack("{ss ss ss}", "purl", package->purl, "type", purl.type, "name",
                                 purl.full_name);
        set_unless_empty(item, "version", purl.version);
        set_unless_empty(item, "sha256", package->sha256);
        member_set_text(item, "verdict", package->why[0] ? "deny" : "allow");
        set_unless_empty(item, "why", package->why);
        set_unless_empty(item, "host", package->host);
        member_set_text(item, "first_time", date_format(package->first_time, (char[DATE_TEXT]){0}));
        member_set_text(item, "first_sandbox", package->sandbox);
        member_set_number(item, "count", (int64_t)package->count);
        json_array_append_new(packages, item);
        arena_free(&scratch);
    }
    for (size_t i = 0; i < findings->gap_count; i++)
        json_array_append_new(gaps, json_pack("{ss ss}", "kind", findings->gaps[i].kind, "text",
                                              findings->gaps[i].text));
}

int log_packages(struct query *query, struct error *error)
{
    struct findings findings;
    bool was_read = findings_gather(&findings, query, error);

    if (was_read && query->as_cyclonedx) {
        sbom_print(&findings);
    } else if (was_read && query->as_json) {
        json_t *object = json_object();
        packages_to_json(&findings, object);
        text_print_json(object);
    } else if (was_read) {
        packages_print(&findings, SIZE_MAX);
    }
    findings_free(&findings);
    return was_read ? EXIT_SUCCESS : -1;
}
