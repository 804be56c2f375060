/* The normal forms of hosts and paths. */
#include <string.h>

#include "rules/path.h"
#include "rules/url.h"
#include "tests/unit/unit.h"

TEST(hosts_have_one_normal_form)
{
    static const char *const cases[][2] = {
        {"Example.COM.", "example.com"},
        {"a_b.test", "a_b.test"},
        {"B\u00dcCHER.test", "xn--bcher-kva.test"},
        {"\uff42ad\u3002test", "bad.test"},
        {"[2001:DB8:0::1]", "2001:db8::1"},
        {"1.2.3.4.", "1.2.3.4"},
        {"1e100.net", "1e100.net"},
    };
    struct host host;

    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_null(host_parse(span_of(cases[i][0]), &host));
        assert_string_equal(host.name, cases[i][1]);
    }
}

TEST(unusual_hosts_are_refused)
{
    static const char *const cases[] = {
        "",          ".",        "a..test",      ".a.test",        "a.test..",   "a b",
        "127.1",     "0x7f.1",   "0x7f000001",   "2130706433",     "0177.0.0.1", "1.2.3.4.5",
        "[1.2.3.4]", "[a.test]", "[::1",         "[fe80::1%eth0]", "::1",        "a@b.test",
        "a%2etest",  "a/b",      "\uff11.2.3.4", "a\uff0fb.test",  "\xff.test"};
    char long_label[65] = "";
    struct host host;

    for (size_t i = 0; i < COUNT(cases); i++)
        if (!host_parse(span_of(cases[i]), &host))
            fail_msg("\"%s\" was accepted", cases[i]);
    assert_non_null(host_parse(BYTES("a.test\0.b.test"), &host));
    assert_non_null(host_parse(BYTES("1.2.3.4\0"), &host));
    assert_non_null(host_parse(span_of(memset(long_label, 'a', 64)), &host));
}

TEST(a_normal_host_is_its_own_normal_form)
{
    static const char *const pieces[] = {"a", "B", ".",  "1", "0x",     "-",    "\u00df",
                                         "[", "]", "::", "_", "\u3002", "xn--", NULL};
    size_t accepted = 0;

    for (int round = 0; round < 20000; round++) {
        struct buffer text = {0};
        struct host first, second;
        char normal[AUTHORITY_TEXT];
        add_random_pieces(&text, pieces, 7);
        if (!host_parse(buffer_span(&text), &first)) {
            assert_null(host_parse(span_of(host_format(&first, 0, normal)), &second));
            assert_string_equal(first.name, second.name);
            accepted++;
        }
        buffer_free(&text);
    }
    assert_true(accepted > 1000);
}

TEST(a_url_is_split_and_not_changed)
{
    struct url url;

    assert_null(url_parse(span_of("HTTPS://[::1]:8443/a/../%2f?b?c"), &url));
    assert_true(url.scheme == SCHEME_HTTPS && url.port == 8443);
    assert_span(url.path, "/a/../%2f");
    assert_span(url.query, "?b?c");
    assert_non_null(url_parse(span_of("http://ok.test\\@bad.test/"), &url));
    assert_non_null(url_parse(span_of("http://ok.test#@bad.test/"), &url));
    assert_non_null(url_parse(span_of("tcp://a.test"), &url));
}

static bool has_reading(const char *path, const char *wanted)
{
    struct arena arena = {0};
    struct path_variants variants;
    bool found = false;

    assert_null(path_parse(span_of(path), &arena, &variants));
    for (size_t i = 0; i < variants.count; i++)
        found |= span_is(variants.paths[i], wanted);
    arena_free(&arena);
    return found;
}

TEST(a_path_has_every_reading)
{
    assert_true(has_reading("/%61%2fb", "/a%2Fb"));
    assert_true(has_reading("/%61%2fb", "/a/b"));
    assert_true(has_reading("/a;x%2fy/b", "/a/b"));
    assert_true(has_reading("/a;x%2fy/b", "/a/y/b"));
    assert_true(has_reading("/;x/%2f/a%3bb", "/a"));
    assert_true(has_reading("/%25%36%31%3fb", "/a"));
    assert_false(has_reading("/a/b", "/a"));
}

TEST(a_hazardous_path_is_refused)
{
    static const char *const cases[] = {"/..",      "/a/./b",    "/%2E%2e/",  "/.%252e/", "/..;x/",
                                        "/..%3bx/", "/a%2f../b", "/..%20/",   "/..%3f",   "/a\\b",
                                        "/%5c",     "/%255C",    "/%00",      "/%2500",   "/%u002e",
                                        "/%",       "/%c0%ae",   "/%e0%80%ae"};
    struct arena arena = {0};
    struct path_variants variants;

    for (size_t i = 0; i < COUNT(cases); i++)
        if (!path_parse(span_of(cases[i]), &arena, &variants))
            fail_msg("\"%s\" was accepted", cases[i]);
    assert_null(path_parse(span_of("/.a/..b/.../c.."), &arena, &variants));
    arena_free(&arena);
}

/* The patterns' definition, as slowly and plainly as it can be put. */
static bool plainly_matches(const char *pattern, const char *path) /* NOLINT(misc-no-recursion) */
{
    if (strncmp(pattern, "/**", 3) == 0 && (!pattern[3] || pattern[3] == '/') &&
        plainly_matches(pattern + 3, path))
        return true;
    if (pattern[0] == '*')
        return plainly_matches(pattern + 1, path) ||
               (*path && (*path != '/' || pattern[1] == '*') && plainly_matches(pattern, path + 1));
    return *pattern == *path && (!*path || plainly_matches(pattern + 1, path + 1));
}

TEST(patterns_match_as_documented)
{
    assert_true(path_matches(span_of("/a/**"), span_of("/a"), false));
    assert_true(path_matches(span_of("/a/**"), span_of("/a/b/c"), false));
    assert_false(path_matches(span_of("/a/**"), span_of("/ab"), false));
    assert_true(path_matches(span_of("/**/x"), span_of("/x"), false));
    assert_true(path_matches(span_of("/*.whl"), span_of("/a.b.whl"), false));
    assert_false(path_matches(span_of("/*.whl"), span_of("/a/b.whl"), false));
    assert_false(path_matches(span_of("/a"), span_of("/A"), false));
    assert_true(path_matches_for_deny(span_of("/a"), span_of("/A/")));
    assert_true(path_matches_for_deny(span_of("/a/**"), span_of("/a.GIT/info")));
    assert_true(path_matches_for_deny(span_of("/a.git/**"), span_of("/a/info")));
    assert_false(path_matches_for_deny(span_of("/*.git/**"), span_of("/a/info")));
    assert_false(path_matches_for_deny(span_of("/a/**"), span_of("/a.github/b")));
}

TEST(patterns_match_as_the_plain_definition_does)
{
    static const char *const pattern_pieces[] = {"a", "b", "/", "*", "/**", "**a", NULL};
    static const char *const path_pieces[] = {"a", "b", "/", NULL};
    size_t matched = 0;

    for (int round = 0; round < 50000; round++) {
        struct buffer pattern = {0}, path = {0};
        add_random_pieces(&pattern, pattern_pieces, 5);
        add_random_pieces(&path, path_pieces, 7);
        bool expected = plainly_matches(buffer_text(&pattern), buffer_text(&path));
        if (path_matches(buffer_span(&pattern), buffer_span(&path), false) != expected)
            fail_msg("%s against %s", buffer_text(&pattern), buffer_text(&path));
        matched += expected;
        buffer_free(&pattern);
        buffer_free(&path);
    }
    assert_true(matched > 1000);
}

int test_names(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hosts_have_one_normal_form),
        cmocka_unit_test(unusual_hosts_are_refused),
        cmocka_unit_test(a_normal_host_is_its_own_normal_form),
        cmocka_unit_test(a_url_is_split_and_not_changed),
        cmocka_unit_test(a_path_has_every_reading),
        cmocka_unit_test(a_hazardous_path_is_refused),
        cmocka_unit_test(patterns_match_as_documented),
        cmocka_unit_test(patterns_match_as_the_plain_definition_does),
    };

    return cmocka_run_group_tests_name("names", tests, NULL, NULL);
}
