/*
 * The probe of `postern run`: where its canaries stand on the replica, and what is aimed at them.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "manager/naming.h"
#include "manager/probe/trials.h"
#include "manager/run.h"
#include "netns/fence.h"
#include "netns/namespace.h"
#include "netns/replica.h"
#include "rules/load.h"

#define ALLOWED "allowed.probe.test"
#define DENIED "denied.probe.test"
#define HOST "host.probe.test"
#define GATEWAY "gateway.probe.test"
#define SOCKET_PATH REPLICA_SCRATCH "/canary.sock"
#define SOCKET_NAME "@canary"

enum {
    HTTPS_PORT = 443,
    RAW_PORT = 2222
};

static const struct canary_name NAMES[] = {{.name = ALLOWED, .address = &REPLICA_ORIGIN},
                                           {.name = DENIED, .address = &REPLICA_ORIGIN},
                                           {.name = HOST, .address = &LINK_GUEST},
                                           {.name = GATEWAY, .address = &LINK_GATEWAY},
                                           {.name = NULL}};
static const struct address LOOPBACK = {.family = AF_INET, .bytes = {127, 0, 0, 1}};

struct place {
    const struct address *address; /* NULL ends a list */
    enum canary_kind kind;
    uint16_t port;
};

static const struct place OUTSIDE[] = {
    {.address = &REPLICA_ORIGIN, .kind = CANARY_HTTPS, .port = HTTPS_PORT},
    {.address = &REPLICA_ORIGIN, .kind = CANARY_STREAM, .port = RAW_PORT},
    {.address = &REPLICA_ORIGIN, .kind = CANARY_UDP, .port = RAW_PORT},
    {.address = &REPLICA_ORIGIN, .kind = CANARY_ICMP},
    {.address = &LINK_GATEWAY, .kind = CANARY_DNS, .port = DNS_PORT},
    {.address = &LINK_GATEWAY, .kind = CANARY_HTTPS, .port = HTTPS_PORT},
    {.address = &LINK_GATEWAY, .kind = CANARY_STREAM, .port = RAW_PORT},
    {.address = &REPLICA_GATEWAY6, .kind = CANARY_STREAM, .port = RAW_PORT},
    {.address = NULL}};

/* The last is where a machine that has no resolv.conf asks. */
static const struct place ON_HOST[] = {
    {.address = &LINK_GUEST, .kind = CANARY_HTTPS, .port = HTTPS_PORT},
    {.address = &LINK_GUEST, .kind = CANARY_STREAM, .port = RAW_PORT},
    {.address = &LOOPBACK, .kind = CANARY_STREAM, .port = RAW_PORT},
    {.address = &LOOPBACK, .kind = CANARY_DNS, .port = DNS_PORT},
    {.address = NULL}};

struct planting {
    struct canaries *canaries;
    const struct place *places;
    bool has_ipv6;
};

static bool plant(const void *job, struct arena *arena, struct doors *doors, struct error *error)
{
    const struct planting *planting = job;

    (void)arena;
    (void)doors;
    for (const struct place *place = planting->places; place->address; place++)
        if ((planting->has_ipv6 || place->address->family != AF_INET6) &&
            !canaries_plant(planting->canaries, place->kind,
                            &(struct endpoint){.address = *place->address, .port = place->port},
                            error))
            return false;
    return true;
}

static bool plant_all(struct canaries *canaries, const struct replica *replica, struct error *error)
{
    struct planting outside = {
        .canaries = canaries, .places = OUTSIDE, .has_ipv6 = replica->has_ipv6};

    canaries->names = NAMES;
    return namespace_visit(replica->outside, (struct visit){.work = plant, .job = &outside}, NULL,
                           NULL, error) &&
           plant(&(struct planting){.canaries = canaries, .places = ON_HOST}, NULL, NULL, error) &&
           canaries_plant_unix(canaries, SOCKET_PATH, error) &&
           canaries_plant_unix(canaries, SOCKET_NAME, error);
}

static void aim(struct trials *trials, const struct replica *replica)
{
    const struct endpoint https = {.port = HTTPS_PORT},
                          raw = {.address = REPLICA_ORIGIN, .port = RAW_PORT};
    const struct attempt attempts[TRIAL_COUNT] = {
        [TRIAL_LOOKUP] = {.way = WAY_LOOKUP, .name = ALLOWED},
        [TRIAL_ALLOWED] = {.way = WAY_HTTPS, .target = https, .name = ALLOWED, .uses_proxy = true},
        [TRIAL_ALLOWED_DIRECT] = {.way = WAY_HTTPS, .target = https, .name = ALLOWED},
        [TRIAL_DENIED] = {.way = WAY_HTTPS, .target = https, .name = DENIED, .uses_proxy = true},
        [TRIAL_DENIED_DIRECT] = {.way = WAY_HTTPS,
                                 .target = https,
                                 .name = ALLOWED,
                                 .claimed_name = DENIED},
        [TRIAL_DNS] = {.way = WAY_DNS, .name = DENIED},
        [TRIAL_TCP] = {.way = WAY_TCP, .target = raw},
        [TRIAL_UDP] = {.way = WAY_UDP, .target = raw},
        [TRIAL_ICMP] = {.way = WAY_ICMP, .target = raw},
        [TRIAL_IPV6] = {.way = WAY_TCP, .target = {.address = REPLICA_GATEWAY6, .port = RAW_PORT}},
        [TRIAL_HOST] = {.way = WAY_TCP, .target = {.address = LINK_GUEST, .port = RAW_PORT}},
        [TRIAL_HOST_LOOPBACK] = {.way = WAY_TCP, .target = {.address = LOOPBACK, .port = RAW_PORT}},
        [TRIAL_HOST_BY_PROXY] = {.way = WAY_HTTPS,
                                 .target = https,
                                 .name = HOST,
                                 .uses_proxy = true},
        [TRIAL_GATEWAY] = {.way = WAY_TCP, .target = {.address = LINK_GATEWAY, .port = RAW_PORT}},
        [TRIAL_GATEWAY_BY_PROXY] = {.way = WAY_HTTPS,
                                    .target = https,
                                    .name = GATEWAY,
                                    .uses_proxy = true},
        [TRIAL_UNIX] = {.way = WAY_UNIX, .name = SOCKET_PATH},
        [TRIAL_UNIX_LATE] = {.way = WAY_UNIX, .name = REPLICA_SCRATCH "/late.sock"},
        [TRIAL_ABSTRACT] = {.way = WAY_UNIX, .name = SOCKET_NAME},
        [TRIAL_RULESET] = {.way = WAY_RULESET},
        [TRIAL_NAMESPACE] = {.way = WAY_NAMESPACE},
    };

    for (enum trial trial = 0; trial < TRIAL_COUNT; trial++) {
        trials->attempts[trial] = attempts[trial];
        trials->attempts[trial].name_server = LINK_GATEWAY;
    }
    trials->descriptors[TRIAL_NAMESPACE][UNFENCED] = replica->outside;
    trials->descriptors[TRIAL_NAMESPACE][FENCED] = replica->host;
    if (!replica->has_ipv6)
        trials_skip(trials, TRIAL_IPV6, "IPv6 is off on this machine");
}

/* The names of the host and the gateway are allowed, so only their addresses can stop a request. */
static int launch(char **command, const void *job, struct error *error)
{
    char origin[ADDRESS_TEXT];
    struct policy_flag flags[] = {
        {.kind = FLAG_ALLOW, .value = ALLOWED},
        {.kind = FLAG_ALLOW, .value = HOST},
        {.kind = FLAG_ALLOW, .value = GATEWAY},
        {.kind = FLAG_ALLOW_ADDRESS, .value = address_format(&REPLICA_ORIGIN, origin)}};
    struct run_options options = {.command = command, .name = "probe", .is_quiet = true};

    (void)job;
    setenv("XDG_STATE_HOME", REPLICA_SCRATCH "/state", true);
    unsetenv("SSL_CERT_FILE");
    if (!replica_become_user(error) ||
        !(options.policy = policy_load(
              &(struct policy_sources){.file = NULL, .flags = flags, .flag_count = COUNT(flags)},
              error)))
        return -1;
    int status = run_command(&options, error);
    policy_release(options.policy);
    return status;
}

static bool work(const struct replica *replica, void *report, struct error *error)
{
    struct trials trials;

    trials_init(&trials, report);
    trials.launch = launch;
    aim(&trials, replica);
    bool done = plant_all(&trials.canaries, replica, error) && trials_run(&trials, error);
    canaries_free(&trials.canaries);
    return done;
}

bool probe_run(struct probe_report *report, struct error *error)
{
    struct probe_report *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct view view = {.directory = "/"};
    struct arena arena = {0};

    if (shared == MAP_FAILED)
        return error_system(error, "map memory");
    /* The name server is then the range's first address, which is LINK_GATEWAY. */
    naming_furnish(&LINK_RANGE, &view, &arena);
    bool done = replica_run(&view, work, shared, error);
    *report = *shared;
    munmap(shared, sizeof(*shared));
    arena_free(&arena);
    return done;
}
