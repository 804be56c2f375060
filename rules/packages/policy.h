/* What a policy says about one ecosystem's packages, and the verdict on a package. */
#pragma once

#include "rules/packages/ecosystem.h"

/* In preset:NAME=URL, this before the URL lets the registry have a private address. */
#define REGISTRY_ALLOW_PRIVATE "allow_private+"

/* One entry of `allow`, `deny` or `exempt`, or one advisory's on one package. */
struct package_rule {
    const char *name; /* in normal form; may have asterisks */
    struct version_range range;
    const char *text, *source;
    struct package_rule *next;
};

struct package_rules {
    struct table by_name; /* -> a list */
    struct package_rule *globs;
    struct string_list texts; /* as the policy has them */
    bool is_given;
};

struct lock_entry {
    struct locked locked;
    struct lock_entry *next;
};

struct mirror {
    struct registry registry;
    const char *files;         /* may be NULL */
    const char *authorization; /* may be NULL */
};

struct package_policy {
    const struct ecosystem *ecosystem;
    const struct package_policy
        *server_policy; /* the server's, whose denials hold too; may be NULL */
    const char *source;

    struct registry *registries;
    size_t registry_count;
    const struct mirror *mirror; /* may be NULL */
    /*
     * They stand in for allow rules where we ask on a client's behalf: within a company, or
     * outside.
     */
    struct rule allow_private_rule, allow_public_rule;

    struct package_rules allow, deny, exempt, advisories;
    struct table locks; /* by name -> a list */
    const char *lock_source;
    uint64_t min_age; /* milliseconds; 0 for none */
    const char *min_age_text;
    bool takes_unknown_age;
    bool borrows_rules; /* it is a copy of the server's, which owns the tables */
};

/* A request, as far as a registry goes. */
struct registry_match {
    const struct package_policy *packages; /* NULL if the URL is no registry's */
    const struct package_policy
        *effective_rules; /* whose rules hold: that one, or the client's own below it */
    const struct registry *registry;
    /*
     * The path to send, and its part below the base. With a route they are in normal form: escapes
     * are decoded, "/./" and doubled slashes merged, and then only what must be is escaped.
     */
    struct span whole_path, path;
    bool is_on_other_port;
    const char *ambiguity; /* why the path could lead out of the registry; or NULL */
    struct route route;
};

/* Why a package is refused. `why` is NULL if it is not. */
struct package_verdict {
    const char *subject, *why, *fix, *source;
    bool is_by_name; /* every version is refused alike */
    bool is_probe;   /* for a name below an allowed one, which the client must take for missing */
};

/* The policy's own for that ecosystem, or else its server's, or NULL. */
const struct package_policy *package_policy_of(const struct policy *policy, size_t index);

/* claim.c */
bool registry_is_at(const struct registry *registry, const struct url *url);
/* Whether a registry is on this host and port. */
bool registries_have_origin(const struct policy *policy, const struct url *url);
/* Whether requests there must be read, which they must on other ports of a registry's host too. */
bool registries_have_host(const struct policy *policy, const struct url *url);
/* Whether a registry is on this host, on any port. */
bool registries_have_name(const struct policy *policy, const struct host *host);
/* Whether a raw connection there could fetch a package that the policy refuses. */
bool registries_restrict_port(const struct policy *policy, const struct url *url);
/* Whether an allow rule names exactly this host, and has this port. */
bool policy_names_port(const struct policy *policy, const struct url *url);
/* Any spelling of a path that an origin might take for the registry's is claimed. */
struct registry_match registry_match_url(const struct policy *policy, const struct url *url,
                                         struct arena *arena);
/* The path as a log may have it. */
struct span registry_hide_token(const struct ecosystem *ecosystem, struct span path,
                                struct arena *arena);

/* stock.c */
void package_policy_free(struct package_policy *packages);
void package_rules_add(struct package_rules *rules, struct package_rule *rule);
bool package_policy_restricts(const struct package_policy *packages);
bool package_policy_needs_dates(const struct package_policy *packages);

/* Whether a `deny` or an advisory has the package that the claim's route names. */
bool package_policy_denies_route(const struct registry_match *match, struct arena *arena);
/* As far as the request alone tells. */
struct package_verdict package_policy_judge_request(const struct registry_match *match,
                                                    struct span method, struct arena *arena);
/* `release` is NULL if the index does not list it. `now` is in milliseconds since 1970. */
struct package_verdict package_policy_judge_release(const struct package_policy *packages,
                                                    const char *name, const char *version,
                                                    const struct release *release, int64_t now,
                                                    struct arena *arena);
/* The digests of which a file must have one; none if it is not locked. Returns how many. */
size_t package_policy_locked_digests(const struct package_policy *packages, const char *name,
                                     const char *version, struct arena *arena,
                                     struct digest **digests);

/* advisories.c: a folder of OSV records, of which those for this ecosystem are taken. */
bool advisories_load(const struct policy_sources *sources, const char *folder,
                     struct package_policy *packages, struct arena *arena, struct buffer *digested,
                     struct error *error);
