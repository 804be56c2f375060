#include <stdlib.h>
#include <string.h>

#include "base/date.h"
#include "base/system.h"
#include "rules/packages/policy.h"
#include "tests/unit/unit.h"

static int sign(int number)
{
    return (number > 0) - (number < 0);
}

/* The versions rise, but those with = between them are equal. */
static void assert_rising(const struct ecosystem *ecosystem, const char *text)
{
    struct arena arena = {0};
    const char *versions[32];
    int ranks[32], count = 0, rank = 0;

    for (struct span rest = span_of(text), group, one; rest.length; rank++)
        for (span_cut(&rest, ' ', &group); group.length; ranks[count++] = rank) {
            span_cut(&group, '=', &one);
            versions[count] = arena_span(&arena, one);
        }
    for (int i = 0; i < count; i++)
        for (int j = 0; j < count; j++)
            if (sign(ecosystem->versioning->compare(versions[i], versions[j])) !=
                sign(ranks[i] - ranks[j]))
                fail_msg("%s has %s and %s out of order", ecosystem->name, versions[i],
                         versions[j]);
    arena_free(&arena);
}

TEST(each_ecosystem_has_its_own_order)
{
    assert_rising(&PYPI, "0.9 1.dev0 1a1.dev1 1.0a1=1.0-alpha.1 1b2 1rc1=1c1 1=1.0.0=v1.0 1+a 1+2 "
                         "1.post1=1-1 1.2 1.10 99999999999999999999999 1!0");
    assert_rising(&NPM,
                  "0.9.0 1.0.0-1 1.0.0-a 1.0.0-a.2 1.0.0-a.10 1.0.0-a.b 1.0.0=1.0.0+b 1.10.0");
    assert_rising(&GO, "v0.0.0-20200101000000-abc v0.0.1 v2.0.0+incompatible=2.0.0");
    assert_rising(&MAVEN, "1-alpha-1=1.0-a1 1-beta 1-rc1=1-CR1 1-SNAPSHOT 1=1.0=1.0.Final 1-sp "
                          "1-jre 1.0.1 1.10");
    assert_rising(&APT, "1~~ 1~a 1=1-0=2:1 1-1 1-1+b1 1a 1+ 1.9 1.10");
    assert_rising(&CONDA, "1.1dev1 1.1a1 1.1.0rc1 1.1=1.1.0 1.1.0post1 1.2 1.10 1!0");
}

TEST(a_range_in_doubt_denies_and_does_not_allow)
{
    static const struct {
        const struct ecosystem *ecosystem;
        const char *range, *version;
        bool allows, denies;
    } cases[] = {
        {.ecosystem = &NPM, .range = "*", .version = "3.0.0", .allows = true, .denies = true},
        {.ecosystem = &NPM,
         .range = "^1.2.3",
         .version = "1.3.0-beta",
         .allows = false,
         .denies = true},
        {.ecosystem = &NPM,
         .range = "^1.2.3-alpha",
         .version = "1.2.3-beta",
         .allows = true,
         .denies = true},
        {.ecosystem = &NPM,
         .range = "^1.2.3-alpha",
         .version = "1.2.4-beta",
         .allows = false,
         .denies = true},
        {.ecosystem = &NPM,
         .range = "1.2 - 2",
         .version = "3.0.0",
         .allows = false,
         .denies = false},
        {.ecosystem = &PYPI, .range = "===1.0", .version = "1.0", .allows = true, .denies = true},
        {.ecosystem = &PYPI,
         .range = "===1.0",
         .version = "1.0.0",
         .allows = false,
         .denies = false},
        {.ecosystem = &PYPI, .range = ">=1", .version = "nightly", .allows = false, .denies = true},
        {.ecosystem = &PYPI, .range = "<2", .version = "2rc1", .allows = false, .denies = true},
        {.ecosystem = &MAVEN, .range = "1.0", .version = "1.0.0", .allows = true, .denies = true},
        {.ecosystem = &MAVEN,
         .range = "(,1.0],[1.2,)",
         .version = "1.1",
         .allows = false,
         .denies = false},
    };
    struct arena arena = {0};

    for (size_t i = 0; i < COUNT(cases); i++) {
        const struct versioning *versioning = cases[i].ecosystem->versioning;
        struct version_range range = {0};
        assert_true(versioning->parse_range(span_of(cases[i].range), &arena, &range));
        if (versions_contain(versioning, &range, cases[i].version, false) != cases[i].allows ||
            versions_contain(versioning, &range, cases[i].version, true) != cases[i].denies)
            fail_msg("%s against %s", cases[i].version, cases[i].range);
    }
    arena_free(&arena);
}

/* Lines such as "1.0 < 1.1". Returns how many there were. */
static size_t check_vectors(const char *name, const struct versioning *versioning)
{
    struct arena arena = {0};
    struct buffer text = {0};
    size_t count = 0;

    assert_true(system_read_file(arena_format(&arena, "%s/%s", getenv("VERSION_VECTORS"), name),
                                 1 << 24, &text));
    for (struct span rest = buffer_span(&text), line, left, relation; rest.length;) {
        span_cut(&rest, '\n', &line);
        if (span_starts(line, "//") || span_starts(line, "#") || !span_cut(&line, ' ', &left) ||
            !span_cut(&line, ' ', &relation))
            continue;
        const char *a = arena_span(&arena, left), *b = arena_span(&arena, line);
        if (sign(versioning->compare(a, b)) != relation.data[0] - '=' ||
            sign(versioning->compare(b, a)) != '=' - relation.data[0])
            fail_msg("%s: not %s %c %s", name, a, relation.data[0], b);
        count++;
    }
    buffer_free(&text);
    arena_free(&arena);
    return count;
}

TEST(versions_are_ordered_as_in_the_public_vectors)
{
    if (!getenv("VERSION_VECTORS")) {
        print_message("Set VERSION_VECTORS to a folder with osv-scalibr's semantic/testdata.\n");
        assert_null(getenv("TESTS_REQUIRE_TOOLS"));
        skip();
    }
    assert_true(check_vectors("pypi-versions.txt", &PEP440) > 20);
    assert_true(check_vectors("pypi-versions-generated.txt", &PEP440) > 10000);
    assert_true(check_vectors("semver-versions.txt", &NPM_SEMVER) > 50);
}

TEST(every_order_is_consistent_on_any_text)
{
    static const char *const pieces[] = {"0", "1",  "10",  ".", ".", "-", "+",
                                         "a", "rc", "dev", "~", "!", NULL};

    for (int round = 0; round < 20000; round++) {
        const struct versioning *versioning = ECOSYSTEMS[chance(ECOSYSTEM_COUNT)]->versioning;
        struct buffer a = {0}, b = {0};

        add_random_pieces(&a, pieces, 6);
        add_random_pieces(&b, pieces, 6);
        assert_int_equal(versioning->compare(buffer_text(&a), buffer_text(&a)), 0);
        assert_int_equal(sign(versioning->compare(buffer_text(&a), buffer_text(&b))),
                         -sign(versioning->compare(buffer_text(&b), buffer_text(&a))));
        buffer_free(&a);
        buffer_free(&b);
    }
}

/*
 * Reads the document in pieces of up to `most` bytes, and edits it with its last release refused.
 */
static void edit_in_pieces(const struct ecosystem *ecosystem, struct span document, uint32_t most,
                           struct buffer *out)
{
    struct package_index *index =
        package_index_new("a", "https://a.test/a/", span_of("application/json"));
    struct filtered_index filtered = {0};

    for (struct span rest = document, piece; rest.length; rest = span_after(rest, piece.length))
        assert_null(ecosystem->read(index, piece = span_first(rest, 1 + chance(most))));
    assert_null(ecosystem->read(index, span_of("")));
    assert_int_equal(index->count, 2);
    assert_true(ecosystem->edit(&(struct filter_input){.index = index,
                                                       .route = &(struct route){0},
                                                       .refusals = (const char *[]){NULL, "no"}},
                                &filtered));
    filtered_index_finish(&filtered);
    for (struct piece *piece = filtered.pieces; piece < filtered.pieces + filtered.count; piece++)
        buffer_add(out, (piece->is_new ? filtered.text.data : document.data) + piece->extent.start,
                   piece->extent.end - piece->extent.start);
    filtered_index_free(&filtered);
    package_index_free(index);
}

#define SUM "\"cksum\":\"0123456789012345678901234567890123456789\""

TEST(any_split_of_an_index_filters_the_same)
{
    static const struct {
        const struct ecosystem *ecosystem;
        const char *document, *filtered;
    } cases[] = {
        {.ecosystem = &NPM,
         .document =
             "{ \"n\": 12, \"versions\" : {\"1.0.0\": {\"a\": \"\\u00e9\"}, \"2.0.0\" : { }}, "
             "\"z\":true}",
         .filtered = "{ \"n\": 12, \"versions\" : {\"1.0.0\":{\"a\": \"\\u00e9\"}}, \"z\":true}"},
        {.ecosystem = &CRATES,
         .document =
             "{\"vers\":\"1.0.0\"," SUM "}\n{\"yanked\" : false ,\"vers\":\"2.0.0\"," SUM "}\n",
         .filtered =
             "{\"vers\":\"1.0.0\"," SUM "}\n{\"yanked\":true ,\"vers\":\"2.0.0\"," SUM "}\n"},
        {.ecosystem = &PYPI,
         .document = "{\"files\":[{\"url\":\"../a-1.zip\",\"size\":120},{\"url\":\"/a-2.zip\"}]}",
         .filtered = "<!DOCTYPE html>\n<html><head><title>a</title></head><body>\n"
                     "<a href=\"https://a.test/a-1.zip\">a-1.zip</a><br>\n"
                     "<a href=\"https://a.test/a-2.zip\" "
                     "data-yanked=\"no\">a-2.zip</a><br>\n</body></html>\n"},
    };

    for (uint32_t round = 0; round < 600; round++) {
        struct buffer out = {0};
        size_t i = round % COUNT(cases);

        edit_in_pieces(cases[i].ecosystem, span_of(cases[i].document), 1 + round / 3, &out);
        assert_span(buffer_span(&out), cases[i].filtered);
        buffer_free(&out);
    }
}

TEST(dates_are_read_with_any_offset_and_fraction)
{
    int64_t when;

    assert_true(date_parse(span_of("2024-02-29T01:00:00.123456+01:00"), false, &when));
    assert_int_equal(when, 1709164800123);
    assert_false(date_parse(span_of("2024-13-01T00:00:00Z"), false, &when));
    assert_false(date_parse(span_of(""), false, &when));
}

/* Each ecosystem has a registry at https://NAME.test/a%20b/c/, and refuses the package "evil". */
static const char REGISTRIES[] =
    "packages:\n"
    "  pypi: {registry: 'https://pypi.test/a%20b/c/simple/', deny: [evil]}\n"
    "  npm: {registry: 'https://npm.test/a%20b/c/', deny: ['@acme/evil']}\n"
    "  crates: {registry: 'https://crates.test/a%20b/c/', deny: [evil]}\n"
    "  go: {registry: 'https://go.test/a%20b/c/', deny: [example.com/evil]}\n"
    "  maven: {registry: 'https://maven.test/a%20b/c/', deny: ['org.example:evil']}\n"
    "  apt: {registry: 'https://apt.test/a%20b/c/', deny: [evil]}\n"
    "  conda: {registry: 'https://conda.test/a%20b/c/', deny: [evil]}\n";

/* A dollar sign stands for the package's name. */
static const struct package_file {
    const char *host, *path, *purl;
} FILES[] = {
    {.host = "pypi.test",
     .path = "packages/ab/$-1.0+cpu-py3-none-any.whl",
     .purl = "pkg:pypi/$@1.0%2Bcpu"},
    {.host = "npm.test", .path = "@acme/$/-/$-1.0.0.tgz", .purl = "pkg:npm/%40acme/$@1.0.0"},
    {.host = "crates.test", .path = "crates/$/1.0.0/download", .purl = "pkg:cargo/$@1.0.0"},
    {.host = "go.test",
     .path = "example.com/$/@v/v1.0.0.zip",
     .purl = "pkg:golang/example.com/$@v1.0.0"},
    {.host = "maven.test",
     .path = "org/example/$/1.0/$-1.0.jar",
     .purl = "pkg:maven/org.example/$@1.0"},
    {.host = "apt.test",
     .path = "pool/main/$_1.0~rc1_all.deb",
     .purl = "pkg:deb/debian/$@1.0~rc1?arch=all"},
    {.host = "conda.test",
     .path = "main/noarch/$-1.0-0.conda",
     .purl = "pkg:conda/$@1.0?build=0&channel=main&subdir=noarch&type=conda"},
};

static const char *with_name(const char *text, const char *name, struct arena *arena)
{
    for (const char *mark; (mark = strchr(text, '$'));)
        text = arena_format(arena, "%.*s%s%s", (int)(mark - text), text, name, mark + 1);
    return text;
}

/* With `is_plain`, only in ways that every server reads alike. */
static void respell(const char *path, bool is_plain, struct buffer *out)
{
    static const char *const plain[] = {"//", "/./", "%2f", "/%2F", "/.//./"};
    static const char *const odd[] = {"/x/../", "/%2e/", ";a=b/", "%3b/",      "\\",
                                      "%5c",    "%252f", "/..;/", "/x/%2e%2e/"};
    static const char *const endings[] = {"/", "//", ";a", "%3fa", "%23", "/.", "%00", "/x/.."};

    buffer_add_byte(out, '/');
    for (; *path; path++) {
        if (*path == '/' && !chance(4))
            buffer_add_text(out, is_plain || chance(2) ? plain[chance(COUNT(plain))]
                                                       : odd[chance(COUNT(odd))]);
        else if (*path == ' ' || (*path != '/' && !chance(12)))
            buffer_format(out, "%%%s%02x", is_plain || chance(8) ? "" : "25", (unsigned)*path);
        else
            buffer_add_byte(out, *path);
    }
    if (!chance(4))
        buffer_add_text(out, endings[chance(is_plain ? 2 : COUNT(endings))]);
}

static struct registry_match match_path(const struct policy *policy,
                                        const struct package_file *file, struct span path,
                                        struct arena *arena)
{
    static const char *const ports[] = {"", ":80", ":8443"};
    struct url url;

    assert_null(url_parse(
        span_of(arena_format(arena, "https://%s%s", file->host, ports[chance(COUNT(ports))])),
        &url));
    url.path = path;
    return registry_match_url(policy, &url, arena);
}

static void check_spelling(const struct policy *policy, const struct package_file *file,
                           bool is_denied, bool is_plain)
{
    struct arena arena = {0};
    struct buffer path = {0};
    const char *name = is_denied ? "evil" : "good";
    const char *usual = with_name(file->path, name, &arena);

    respell(arena_format(&arena, "a b/c/%s", usual), is_plain, &path);
    struct registry_match match = match_path(policy, file, buffer_span(&path), &arena);
    if (!match.packages) {
        fail_msg("%s is no registry's", buffer_text(&path));
        return;
    }
    bool passes = !package_policy_judge_request(&match, span_of("GET"), &arena).why;
    if (is_denied ? passes : is_plain && !passes)
        fail_msg("%s %s", buffer_text(&path), passes ? "passes" : "is refused");
    if (passes || is_plain) {
        struct registry_match model =
            match_path(policy, file, span_of(arena_format(&arena, "/a%%20b/c/%s", usual)), &arena);
        assert_string_equal(ecosystem_purl(match.packages->ecosystem, &match.route, &arena),
                            with_name(file->purl, name, &arena));
        assert_span(match.whole_path, model.whole_path.data);
        assert_span(match_path(policy, file, match.whole_path, &arena).whole_path,
                    model.whole_path.data);
    }
    buffer_free(&path);
    arena_free(&arena);
}

static struct policy *compile_offline(const char *text)
{
    struct error error;
    struct snapshot none = {.is_complete = true};
    struct policy *policy = policy_compile(
        &(struct policy_sources){.file = "test", .snapshot = &none}, span_of(text), &error);

    if (!policy)
        fail_msg("%s", error.text);
    return policy;
}

TEST(every_spelling_of_a_file_has_one_normal_form_or_is_refused)
{
    struct policy *policy = compile_offline(REGISTRIES);

    for (size_t round = 0; round < 14000; round++)
        check_spelling(policy, &FILES[round % COUNT(FILES)], chance(2), chance(2));
    policy_unref(policy);
}

TEST(a_denial_holds_where_two_ecosystems_share_a_base)
{
    struct policy *policy = compile_offline("packages: {pypi: {registry: 'https://a.test/simple'},"
                                            " npm: {registry: 'https://a.test', deny: [evil]}}");
    struct arena arena = {0};
    struct url url;

    assert_null(url_parse(span_of("https://a.test/evil/-/evil-1.0.0.tgz"), &url));
    struct registry_match match = registry_match_url(policy, &url, &arena);
    assert_non_null(package_policy_judge_request(&match, span_of("GET"), &arena).why);
    arena_free(&arena);
    policy_unref(policy);
}

int test_packages(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_ecosystem_has_its_own_order),
        cmocka_unit_test(a_range_in_doubt_denies_and_does_not_allow),
        cmocka_unit_test(versions_are_ordered_as_in_the_public_vectors),
        cmocka_unit_test(every_order_is_consistent_on_any_text),
        cmocka_unit_test(any_split_of_an_index_filters_the_same),
        cmocka_unit_test(dates_are_read_with_any_offset_and_fraction),
        cmocka_unit_test(every_spelling_of_a_file_has_one_normal_form_or_is_refused),
        cmocka_unit_test(a_denial_holds_where_two_ecosystems_share_a_base),
    };

    return cmocka_run_group_tests_name("packages", tests, NULL, NULL);
}
