#include "rules/squid/regex.h"

#include <regex.h>
#include <string.h>

#include "tests/unit/unit.h"

TEST(it_agrees_with_the_c_library_on_random_expressions)
{
    static const char *const parts[] = {
        "a",    "b",           "B",     "-",     "/",     ".",    "*",    "+",    "?",
        "|",    "(",           ")",     "(a|b)", "^",     "$",    "[ab]", "[^a]", "[]a-c]",
        "[a-]", "[[:upper:]]", "[\\w]", "{2}",   "{1,2}", "{,1}", "{2,}", "{",    "}",
        "\\.",  "\\w",         "\\W",   "\\s",   "\\-",   NULL};
    static const char *const letters[] = {"a", "a", "b", "B",  "A", "-", "/",
                                          ".", " ", "]", "\\", "}", NULL};
    size_t matches = 0, misses = 0;

    for (int round = 0; round < 20000; round++) {
        struct buffer pattern = {0}, text = {0};
        struct arena arena = {0};
        struct regex ours;
        regex_t theirs;
        bool ignores_case = chance(2);

        add_random_pieces(&pattern, parts, 7);
        bool is_valid = regcomp(&theirs, buffer_text(&pattern),
                                REG_EXTENDED | REG_NOSUB | (ignores_case ? REG_ICASE : 0)) == 0;
        if (is_valid != !regex_compile(buffer_span(&pattern), ignores_case, &arena, &ours))
            fail_msg("/%s/ is valid to only one", buffer_text(&pattern));
        for (int i = 0; is_valid && i < 10; i++, buffer_clear(&text)) {
            add_random_pieces(&text, letters, 6);
            bool found = regex_finds(&ours, buffer_span(&text));
            if (found != (regexec(&theirs, buffer_text(&text), 0, NULL, 0) == 0))
                fail_msg("/%s/ on \"%s\": we say %d", buffer_text(&pattern), buffer_text(&text),
                         found);
            ++*(found ? &matches : &misses);
        }
        if (is_valid)
            regfree(&theirs);
        arena_free(&arena);
        buffer_free(&pattern);
        buffer_free(&text);
    }
    assert_true(matches > 10000 && misses > 10000);
}

static bool finds(const char *pattern, struct span text)
{
    struct arena arena = {0};
    struct regex regex;

    assert_null(regex_compile(span_of(pattern), false, &arena, &regex));
    bool found = regex_finds(&regex, text);
    arena_free(&arena);
    return found;
}

TEST(words_have_edges_and_other_escapes_are_letters)
{
    assert_true(finds("\\<b\\>", span_of("a b")));
    assert_false(finds("\\bb", span_of("ab")));
    assert_true(finds("a\\Bb\\'", span_of("ab")));
    assert_true(finds("\\d", span_of("d")));
    assert_false(finds("\\d", span_of("1")));
}

TEST(expressions_that_ruin_a_backtracker_end)
{
    static char text[65536];

    memset(text, 'a', sizeof(text));
    assert_false(finds("(a+)+b", (struct span){.data = text, .length = sizeof(text)}));
    assert_false(finds("(a|aa)*.*.*.*.{20}b", (struct span){.data = text, .length = sizeof(text)}));
    assert_true(finds("((a*)*)*$", (struct span){.data = text, .length = sizeof(text)}));
}

TEST(what_has_no_bound_is_refused)
{
    static const char *const patterns[] = {"(a)\\1", "a{100}{100}", "a{99999}", "[[.a.]]", "a\\"};
    struct arena arena = {0};
    struct regex regex;
    char deep[2 * REGEX_MAX_DEPTH];

    for (size_t i = 0; i < COUNT(patterns); i++)
        assert_non_null(regex_compile(span_of(patterns[i]), false, &arena, &regex));
    assert_non_null(regex_compile(
        (struct span){.data = memset(deep, '(', sizeof(deep)), .length = sizeof(deep)}, false,
        &arena, &regex));
    arena_free(&arena);
}

int test_regex(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_the_c_library_on_random_expressions),
        cmocka_unit_test(words_have_edges_and_other_escapes_are_letters),
        cmocka_unit_test(expressions_that_ruin_a_backtracker_end),
        cmocka_unit_test(what_has_no_bound_is_refused),
    };

    return cmocka_run_group_tests_name("regex", tests, NULL, NULL);
}
