/* Prints the nanoseconds that a decision takes under a policy of as many rules as it is told. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "rules/evaluate.h"
#include "rules/load.h"

enum {
    URLS = 1000, /* spread over the whole policy; a quarter of them are denied */
    DECISIONS = 2000000
};

static struct policy *make_policy(size_t count)
{
    static const char *const forms[][2] = {{"", ""}, {"*.", ""}, {"https://www.", "/v1/**"}};
    struct buffer text = {0};
    struct error error;

    buffer_add_text(&text, "allow:\n");
    for (size_t i = 0; i < count; i++)
        buffer_format(&text, "- '%sh%06zu.example.com%s'\n", forms[i % 3][0], i, forms[i % 3][1]);
    struct policy *policy =
        policy_compile(&(struct policy_sources){.file = "bench"}, buffer_span(&text), &error);
    if (!policy)
        errx(1, "%s", error.text);
    buffer_free(&text);
    return policy;
}

int main(int count, char **words)
{
    size_t rules = count == 2 ? strtoul(words[1], NULL, 10) : 0, allowed = 0;
    struct address address = {.family = AF_INET, .bytes = {192, 31, 196, 10}};
    struct local_addresses local = {0};
    struct arena arena = {0};
    static struct url urls[URLS];

    if (rules < 3)
        errx(2, "see tests/bench/decide.c");
    struct policy *policy = make_policy(rules);
    for (size_t i = 0; i < URLS; i++)
        url_parse(
            span_of(arena_format(&arena, "https://%sh%06zu.example.%s/v1/a", i % 3 ? "www." : "",
                                 i * (rules / 3) / URLS * 3 + i % 3, i % 4 ? "com" : "net")),
            &urls[i]);
    int64_t began = system_now();
    for (size_t i = 0; i < DECISIONS; i++)
        allowed += evaluate_rules(policy, &(struct facts){.url = &urls[i % URLS],
                                                          .method = span_of("GET"),
                                                          .address = &address,
                                                          .local = &local})
                       .answer == ANSWER_ALLOW;
    if (allowed != (size_t)DECISIONS / 4 * 3)
        errx(1, "it allowed %zu", allowed);
    printf("%f\n", (double)(system_now() - began) * 1e6 / DECISIONS);
    policy_unref(policy);
    arena_free(&arena);
    return 0;
}
