/* Versions and ranges of them. A version stays text, and each ecosystem has its own order. */
#pragma once

#include "base/memory.h"
#include "base/span.h"

enum {
    VERSION_MAX_TEXT = 256
};

/* Bits for the outcomes of a comparison that satisfy it. */
enum relation {
    BELOW = 1,
    EQUAL = 2,
    ABOVE = 4,
    PREFIX = 8, /* with EQUAL, the version has this prefix; with BELOW | ABOVE, it does not */
    AS_TEXT = 16,
};

struct bound {
    unsigned relation;
    const char *version;
    bool begins_alternative;
};

/*
 * A version matches if it meets all bounds of any alternative. Without bounds, all versions match.
 */
struct version_range {
    struct bound *bounds;
    size_t count;
};

struct versioning {
    int (*compare)(const char *a, const char *b);
    bool (*is_valid)(const char *version);
    /* Returns false if it is not a range in the ecosystem's own syntax. */
    bool (*parse_range)(struct span text, struct arena *arena, struct version_range *range);
    /* The next two may be NULL. With `for_deny`, a doubtful case matches, so that it is refused. */
    bool (*satisfies)(const char *version, const struct bound *bound, bool for_deny);
    bool (*is_prerelease)(const char *version);
    /*
     * As in npm and Cargo: to be allowed, a pre-release needs a bound that is a pre-release of the
     * same release.
     */
    bool excludes_prereleases;
};

extern const struct versioning PEP440, NPM_SEMVER, CARGO_SEMVER, GO_SEMVER;

bool versions_contain(const struct versioning *versioning, const struct version_range *range,
                      const char *version, bool for_deny);
bool versions_relate(int comparison, unsigned relation);
void versions_add(struct version_range *range, struct arena *arena, unsigned relation,
                  const char *version);
/* Takes <, <=, <<, =, ==, !=, >=, > or >> off the front. Returns 0 if there is none. */
unsigned versions_take_relation(struct span *text);
/* Commas or spaces between bounds, and | between alternatives. A bare version is itself. */
bool versions_parse_plain(struct span text, struct arena *arena, struct version_range *range);

/* Takes the digits off the front, and returns them without their leading zeros. */
struct span versions_take_digits(struct span *text);
/* Compares two such strings of digits, of any length. */
int versions_compare_digits(struct span a, struct span b);
int versions_compare_text(struct span a, struct span b);
