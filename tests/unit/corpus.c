/* The fuzz targets' claims: on tests/fuzz/corpus/, on seeded damage to it, and on seeded input. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/unit.h"

enum {
    MAX_SAMPLE = 64 * 1024,
    ROUNDS = 600 /* for each target */
};

static struct span current;

void fuzz_fail(const char *file, int line, const char *match)
{
    static struct buffer shown;

    buffer_clear(&shown);
    buffer_add_escaped(&shown, current, "%");
    fail_msg("%s:%d: %s does not hold for %s", file, line, match, buffer_text(&shown));
    abort();
}

static bool accepts(bool (*run)(struct span), struct span input)
{
    current = input;
    return fuzz_run(&(struct target){.run = run}, input);
}

/* Cuts a piece out, repeats it, or changes a byte. */
static void damage(struct span sample, struct buffer *out)
{
    size_t place = chance((uint32_t)sample.length), length = 1 + chance(8), kind = chance(3);

    buffer_add_span(out, span_first(sample, place + (kind == 1 ? length : 0)));
    if (kind == 2)
        buffer_add_byte(out, (char)chance(256));
    buffer_add_span(out, span_after(sample, place + (kind == 0 ? length : kind == 2)));
}

/* A sample whose name begins with "bad-" must be refused, and any other accepted. */
static void replay(const struct target *target, const char *path, size_t rounds)
{
    struct buffer sample = {0}, damaged = {0};

    assert_true(system_read_file(path, MAX_SAMPLE, &sample));
    if (accepts(target->run, buffer_span(&sample)) ==
        span_starts(span_of(strrchr(path, '/')), "/bad-"))
        fail_msg("%s does not fare as its name says", path);
    for (size_t round = 0; round < rounds; round++, buffer_clear(&damaged)) {
        damage(buffer_span(&sample), &damaged);
        accepts(target->run, buffer_span(&damaged));
    }
    buffer_free(&sample);
    buffer_free(&damaged);
}

/* `make check` sets srcdir. */
static void replay_all(void **state)
{
    const struct target *target = *state;
    char pattern[PATH_MAX];
    glob_t found;

    snprintf(pattern, sizeof(pattern), "%s/tests/fuzz/corpus/%s/*",
             getenv("srcdir") ? getenv("srcdir") : ".", target->name);
    if (glob(pattern, 0, NULL, &found) != 0)
        fail_msg("there is no %s; run this from the top of the source, or set srcdir", pattern);
    for (size_t i = 0; i < found.gl_pathc; i++)
        replay(target, found.gl_pathv[i], ROUNDS / found.gl_pathc);
    globfree(&found);
}

#define ONE_OF(...) pick((const char *const[]){__VA_ARGS__}, COUNT(((const char *[]){__VA_ARGS__})))

static const char *pick(const char *const *choices, size_t count)
{
    return choices[chance((uint32_t)count)];
}

TEST(a_normal_path_is_its_own_normal_form)
{
    static const char *const pieces[] = {"/",   "a",   "B",   ".",   ";",   "%2f", "%2F", "%25",
                                         "%3b", "%3f", "%61", "%2e", "%20", "2f",  "12",  NULL};
    struct buffer text = {0};
    size_t accepted = 0;

    for (int round = 0; round < 3000; round++, buffer_clear(&text)) {
        buffer_add_text(&text, "http://a.test/");
        add_random_pieces(&text, pieces, 7);
        buffer_add_text(&text, ONE_OF("\n/a*", "\n/**/a", "\n/*/**", "\n/a%2fB"));
        accepted += accepts(fuzz_url, buffer_span(&text));
    }
    buffer_free(&text);
    assert_true(accepted > 2000);
}

static void add_random_rule(struct buffer *text)
{
    const char *name = ONE_OF("a.test", "b.a.test", "b.test");

    buffer_add_text(text, "- {host: '");
    if (chance(3)) {
        buffer_add_text(text, ONE_OF("", ".", "*.", "https://"));
        buffer_add_text(text, name);
    } else {
        buffer_add_text(text, ONE_OF("*", "192.31.196.1", "10.0.0.1", "[64:ff9b::a00:1]"));
    }
    buffer_add_text(text, ONE_OF("'", "'", "', ports: 81", "', ports: 80-443"));
    buffer_add_text(text, ONE_OF("}\n", "}\n", ", methods: GET}\n", ", paths: /x/**}\n",
                                 ", except_paths: /x/*}\n", ", git: push}\n"));
}

TEST(the_indexed_engine_answers_as_a_linear_one_and_never_takes_an_answer_back)
{
    struct buffer text = {0};

    for (int round = 0; round < 300; round++, buffer_clear(&text)) {
        buffer_add_text(&text, ONE_OF("", "mode: observe\n", "addresses: {allow: 10.0.0.0/8}\n"));
        for (int i = 0; i < 9; i++) {
            buffer_add_text(&text, i == 0 ? "allow:\n" : i == 6 ? "deny:\n" : "");
            add_random_rule(&text);
        }
        buffer_add_text(&text, "==> requests\n");
        for (int i = 0; i < 16; i++) {
            buffer_add_text(&text, ONE_OF("GET http://", "GET https://", "PUT https://"));
            buffer_add_text(&text,
                            ONE_OF("a.test", "b.a.test", "c.b.a.test", "ab.test", "10.0.0.1"));
            buffer_add_text(&text, ONE_OF("/", ":81/x", "/x/y", "/x%2fy", "/x/git-receive-pack"));
            buffer_add_text(&text, ONE_OF("\n", "\n", " 10.0.0.1\n", " 64:ff9b::a00:1\n"));
        }
        assert_true(accepts(fuzz_policy, buffer_span(&text)));
    }
    buffer_free(&text);
}

int test_corpus(void)
{
    struct CMUnitTest tests[TARGET_COUNT + 2] = {
        [TARGET_COUNT] = cmocka_unit_test(a_normal_path_is_its_own_normal_form),
        cmocka_unit_test(the_indexed_engine_answers_as_a_linear_one_and_never_takes_an_answer_back),
    };

    for (size_t i = 0; i < TARGET_COUNT; i++)
        tests[i] = (struct CMUnitTest){
            .name = TARGETS[i].name, .test_func = replay_all, .initial_state = (void *)&TARGETS[i]};
    return cmocka_run_group_tests_name("corpus", tests, NULL, NULL);
}
