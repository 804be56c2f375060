/*
 * A request on the control socket. The server has no state directory, so a sound request is checked
 * and then goes no further. Its policy and its grant are compiled, from memory only.
 */
#include "base/quantity.h"
#include "manager/sandboxes/description.h"
#include "manager/sandboxes/requests.h"
#include "tests/fuzz/fuzz.h"

static const char SERVER[] = "allow: [a.test, 'https://b.test/x/**']\ndeny: [bad.test]";
static const char REQUESTS[] = "GET https://a.test/x\nPUT http://b.test/x/y 10.0.0.1\n";

static bool is_sound(json_t *request)
{
    static struct error no_state = {.text = "this is a test"};
    struct registry registry = {.premises = {.no_authority = &no_state}, .lock = -1};
    struct error error = {0};
    json_t *answer = json_object();

    REQUIRE(!requests_carry_out(&registry, NULL, request, answer, &error) && error.text[0]);
    member_set_text(answer, "error", error.text);
    REQUIRE(member_text(answer, "error"));
    json_decref(answer);
    return span_ends(span_of(error.text), no_state.text);
}

/* Whatever a sandbox is given, the server's denials hold. */
static bool compiles(json_t *request)
{
    struct error error;
    struct policy *server =
        policy_compile(&(struct policy_sources){.file = "main"}, span_of(SERVER), &error);
    const char *rule = member_text(request, "rule");
    struct url denied = {.scheme = SCHEME_HTTPS, .host = {.name = "bad.test"}, .port = 443};

    if (rule)
        json_array_append_new(member_list(request, "grants"), json_pack("{s:s}", "rule", rule));
    struct policy *policy = description_compile(request, server, &error);
    bool compiled = policy;
    if (policy) {
        REQUIRE(engine_decide(policy, &(struct facts){.url = &denied}).answer == ANSWER_DENY);
        fuzz_inquire(policy, span_of(REQUESTS));
    }
    policy_release(policy);
    policy_release(server);
    return compiled;
}

bool fuzz_control(struct span input)
{
    json_t *request = json_loadb(input.data, input.length, JSON_REJECT_DUPLICATES, NULL);
    bool accepted = member_text(request, "command") && is_sound(request) && compiles(request);
    uint64_t time;

    if (quantity_parse_time(span_of(member_text(request, "for")), &time))
        REQUIRE(time && time <= MAX_TIME);
    json_decref(request);
    return accepted;
}
