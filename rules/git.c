#include "rules/git.h"

#include "rules/glob.h"

enum {
    LFS_ID_DIGITS = 64
};

/* In the order in which they are tried. `rest` is a glob for what follows `marker`. */
static const struct git_endpoint {
    const char *method, *marker, *rest;
    const char *query; /* NULL for any: servers put signatures and filters into LFS's URLs */
    enum git_access access;
    bool has_object_id; /* `rest` follows that */
} ENDPOINTS[] = {
    /* clang-format off */
    {.method = "GET", .marker = "/info/refs", .rest = "", .query = "?service=git-upload-pack", .access = GIT_FETCH},
    {.method = "GET", .marker = "/info/refs", .rest = "", .query = "?service=git-receive-pack", .access = GIT_PUSH},
    {.method = "POST", .marker = "/git-upload-pack", .rest = "", .query = "", .access = GIT_FETCH},
    {.method = "POST", .marker = "/git-receive-pack", .rest = "", .query = "", .access = GIT_PUSH},

    {.method = "POST", .marker = "/info/lfs/objects/batch", .rest = "", .query = "", .access = GIT_FETCH},
    {.method = "GET", .marker = "/info/lfs/objects/", .has_object_id = true, .rest = "*", .access = GIT_FETCH},
    {.method = "GET", .marker = "/gitlab-lfs/objects/", .has_object_id = true, .rest = "", .access = GIT_FETCH},
    {.method = "GET", .marker = "/info/lfs/locks", .rest = "", .access = GIT_FETCH},
    {.method = "PUT", .marker = "/info/lfs/objects/", .has_object_id = true, .rest = "*", .access = GIT_PUSH},
    {.method = "PUT", .marker = "/gitlab-lfs/objects/", .has_object_id = true, .rest = "*", .access = GIT_PUSH},
    {.method = "POST", .marker = "/info/lfs/locks", .rest = "*", .access = GIT_PUSH},
    {.method = "POST", .marker = "/info/lfs/", .rest = "*verify", .access = GIT_PUSH},
    /* clang-format on */
};

bool git_may_be_push(struct span path)
{
    return span_contains_nocase(path, "git-receive-pack");
}

bool git_may_be_lfs_batch(struct span path)
{
    return span_contains_nocase(path, "/info/lfs/objects/batch");
}

static bool take_object_id(struct span *text)
{
    for (size_t i = 0; i < LFS_ID_DIGITS; i++)
        if (i == text->length || ascii_hex(text->data[i]) < 0)
            return false;
    *text = span_after(*text, LFS_ID_DIGITS);
    return true;
}

static bool is_at_endpoint(const struct git_endpoint *endpoint, struct span path,
                           struct span *repository)
{
    size_t length = strlen(endpoint->marker);

    for (size_t start = 0; start + length <= path.length; start++) {
        struct span rest = span_after(path, start);
        *repository = span_first(path, start);
        if (span_take(&rest, endpoint->marker) &&
            (!endpoint->has_object_id || take_object_id(&rest)) &&
            glob_matches(span_of(endpoint->rest), rest, false))
            return true;
    }
    return false;
}

/* The batch API's operation for an access. */
static struct body_outcome test_batch(enum git_access access, const struct facts *facts,
                                      bool for_deny)
{
    struct span operation = span_of(access == GIT_FETCH ? "download" : for_deny ? "upload" : "*");
    struct body_condition condition = {
        .format = FORMAT_LFS, .names[ITEM_LFS_OPERATION] = {.items = &operation, .count = 1}};

    return body_condition_test(&condition, facts->body, for_deny);
}

enum git_access git_classify(const struct facts *facts, struct span path, struct span *repository)
{
    for (const struct git_endpoint *endpoint = ENDPOINTS; endpoint < ENDPOINTS + COUNT(ENDPOINTS);
         endpoint++)
        if (span_is(facts->method, endpoint->method) &&
            (!endpoint->query || span_is(facts->url->query, endpoint->query)) &&
            is_at_endpoint(endpoint, path, repository))
            return git_may_be_lfs_batch(path) && test_batch(GIT_PUSH, facts, true).item
                       ? GIT_PUSH
                       : endpoint->access;
    return GIT_NONE;
}

/* A denial matches whatever an origin might take for that access. */
static bool may_need_access(enum git_access access, const struct facts *facts, struct span path)
{
    const char *service = access == GIT_PUSH ? "git-receive-pack" : "git-upload-pack";
    struct span query = facts->url->query;

    if (span_contains_nocase(path, "/info/lfs/") || span_contains_nocase(path, "/gitlab-lfs/"))
        if (access == (span_is(facts->method, "GET") || span_is(facts->method, "HEAD") ? GIT_FETCH
                                                                                       : GIT_PUSH))
            return true;
    return span_contains_nocase(path, service) ||
           (span_contains_nocase(path, "/info/refs") &&
            (span_contains_nocase(query, service) || span_contains(query, "%")));
}

struct body_outcome git_test(enum git_access access, const struct facts *facts, struct span path,
                             bool for_deny)
{
    struct span repository;
    enum git_access needed = git_classify(facts, path, &repository);
    bool is_batch =
        needed && span_is(span_after(path, repository.length), "/info/lfs/objects/batch");

    /* Allowing a push allows a fetch too, but denying one does not deny it. */
    if (is_batch && (for_deny || access == GIT_FETCH))
        return test_batch(access, facts, for_deny);
    bool matches = for_deny ? may_need_access(access, facts, path) : needed && needed <= access;
    return (struct body_outcome){.truth = matches ? YES : NO};
}

struct span git_lfs_path_as_cloned(struct span path, struct arena *arena)
{
    static const char *const markers[] = {".git/info/lfs/", ".git/gitlab-lfs/"};

    for (size_t i = 0; path.length && i < COUNT(markers); i++) {
        const char *found = memmem(path.data, path.length, markers[i], strlen(markers[i]));
        size_t start = found ? (size_t)(found - path.data) : 0;
        if (found)
            return span_of(arena_format(arena, "%.*s%.*s", SPAN_ARGS(span_first(path, start)),
                                        SPAN_ARGS(span_after(path, start + strlen(".git")))));
    }
    return (struct span){0};
}
