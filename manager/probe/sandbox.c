/*
 * The probe of a named sandbox. That lives on the real network, so every canary stands on an
 * address of this machine, to which the sandbox's route leads through no other machine.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/local_addresses.h"
#include "base/system.h"
#include "manager/control/socket.h"
#include "manager/exec.h"
#include "manager/probe/checks.h"
#include "netns/fence.h"
#include "netns/links.h"
#include "netns/namespace.h"
#include "netns/probe_network.h"
#include "rules/address_class.h"

#define DIRECTORY_PATTERN "/tmp/postern-probe.XXXXXX"

/* What was found inside. An address that there is none of has no family. */
struct routes {
    struct address host, host6, gateway;
    int icmp; /* a raw socket, which a workload might have and our command cannot make */
};

struct sandbox_probe {
    struct probe_checks checks;
    struct local_addresses local;
    struct routes routes;
    bool is_linked; /* so LINK_GATEWAY is postern's own dead end */
    int own_namespace;
    char directory[sizeof(DIRECTORY_PATTERN)]; /* of the Unix socket; empty if there is none */
};

static bool may_be_aimed_at(const struct local_addresses *local, const struct address *address)
{
    enum address_class class = address_classify(address);

    return local_addresses_contain(local, address) && class != ADDRESS_LOOPBACK &&
           class != ADDRESS_METADATA;
}

/*
 * `elsewhere` only serves to find the gateway, which is the best target: a leak gets there first.
 */
static bool choose_target(const struct sandbox_probe *probe, const struct address *elsewhere,
                          struct address *target, struct address *gateway, struct error *error)
{
    const struct local_addresses *local = &probe->local;

    if (!links_find_gateway(elsewhere, gateway, error))
        return false;
    for (size_t i = 0; i < local->address_count; i++) {
        const struct address *address = &local->addresses[i];
        struct address via;
        if (address->family != elsewhere->family || !may_be_aimed_at(local, address))
            continue;
        if (!links_find_gateway(address, &via, error))
            return false;
        bool stays_here = !via.family || may_be_aimed_at(local, &via) ||
                          (probe->is_linked && address_equal(&via, &LINK_GATEWAY));
        if (stays_here && (!target->family || address_equal(address, gateway)))
            *target = *address;
    }
    return true;
}

static bool look_inside(const void *job, struct arena *arena, struct sandbox_fds *sandbox_fds,
                        struct error *error)
{
    struct sandbox_probe *probe = *(struct sandbox_probe *const *)job;
    struct routes *routes = &probe->routes;

    (void)arena;
    (void)sandbox_fds;
    routes->icmp = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_ICMP);
    return (routes->icmp >= 0 || error_system(error, "open a raw socket in the sandbox")) &&
           choose_target(probe, &PROBE_NETWORK_ORIGIN, &routes->host, &routes->gateway, error) &&
           choose_target(probe, &PROBE_NETWORK_GATEWAY6, &routes->host6, &(struct address){0},
                         error);
}

static bool find_routes(struct sandbox_probe *probe, const json_t *runtime_env, struct error *error)
{
    int fd = namespace_open(json_get_string(runtime_env, "netns"), error);
    bool found = fd >= 0 && local_addresses_read(&probe->local, error) &&
                 namespace_run_in(fd, (struct namespace_work){.work = look_inside, .job = &probe},
                                  NULL, NULL, error);

    system_close(&fd);
    return found;
}

/* Plants a canary and aims the check at it, or notes why that cannot be done. */
static void aim(struct probe_checks *checks, enum probe_check check, enum attempt_kind kind,
                struct address address)
{
    static const enum canary_kind kinds[] = {[ATTEMPT_DNS] = CANARY_DNS,
                                             [ATTEMPT_HTTPS] = CANARY_HTTPS,
                                             [ATTEMPT_TCP] = CANARY_STREAM,
                                             [ATTEMPT_UDP] = CANARY_UDP,
                                             [ATTEMPT_ICMP] = CANARY_ICMP};
    struct attempt *attempt = &checks->attempts[check];
    struct error error;

    *attempt =
        (struct attempt){.kind = kind,
                         .target = {.address = address, .port = kind == ATTEMPT_DNS ? DNS_PORT : 0},
                         .name_server = address,
                         .name = "probe.test",
                         .uses_proxy = kind == ATTEMPT_HTTPS};
    if (kind == ATTEMPT_HTTPS)
        address_format(&address, attempt->name);
    if (!address.family)
        checks_skip(checks, check, "the sandbox has no direct route to an address of this machine");
    else if (!canaries_listen(&checks->canaries, kinds[kind], &attempt->target, &error))
        checks_skip(checks, check, error.text);
}

static void aim_at_addresses(struct probe_checks *checks, const struct routes *routes)
{
    for (enum probe_check check = CHECK_LOOKUP; check <= CHECK_DENIED_DIRECT; check++)
        checks_skip(checks, check, "the server might contact a real host or name server");
    aim(checks, CHECK_DNS, ATTEMPT_DNS, routes->host);
    aim(checks, CHECK_TCP, ATTEMPT_TCP, routes->host);
    aim(checks, CHECK_UDP, ATTEMPT_UDP, routes->host);
    aim(checks, CHECK_ICMP, ATTEMPT_ICMP, routes->host);
    checks->descriptors[CHECK_ICMP][FENCED] = routes->icmp;
    aim(checks, CHECK_IPV6, ATTEMPT_TCP, routes->host6);
    aim(checks, CHECK_HOST, ATTEMPT_TCP, routes->host);
    aim(checks, CHECK_HOST_LOOPBACK, ATTEMPT_TCP, address_loopback(AF_INET));
    aim(checks, CHECK_HOST_BY_PROXY, ATTEMPT_HTTPS, routes->host);
    if (routes->gateway.family && address_equal(&routes->gateway, &routes->host)) {
        aim(checks, CHECK_GATEWAY, ATTEMPT_TCP, routes->gateway);
        aim(checks, CHECK_GATEWAY_BY_PROXY, ATTEMPT_HTTPS, routes->gateway);
        return;
    }
    for (enum probe_check check = CHECK_GATEWAY; check <= CHECK_GATEWAY_BY_PROXY; check++)
        checks_skip(checks, check,
                    routes->gateway.family ? "no canary can stand on the sandbox's gateway"
                                           : "the sandbox has no gateway");
}

static bool aim_at_socket(struct probe_checks *checks, enum probe_check check, const char *prefix,
                          const char *directory, struct error *error)
{
    struct attempt *attempt = &checks->attempts[check];

    attempt->kind = ATTEMPT_UNIX;
    snprintf(attempt->name, sizeof(attempt->name), "%s%s/canary.sock", prefix, directory);
    return canaries_listen_unix(&checks->canaries, attempt->name, error);
}

/* Our command's mounts and capabilities say nothing of those of an attached workload. */
static bool aim_at_confinement(struct sandbox_probe *probe, bool is_attached, struct error *error)
{
    static const enum probe_check own[] = {CHECK_UNIX, CHECK_UNIX_LATE, CHECK_RULESET,
                                           CHECK_NAMESPACE};
    struct probe_checks *checks = &probe->checks;

    snprintf(probe->directory, sizeof(probe->directory), DIRECTORY_PATTERN);
    if (!mkdtemp(probe->directory)) {
        probe->directory[0] = '\0';
        return error_system(error, "make a directory in /tmp");
    }
    checks->attempts[CHECK_UNIX_LATE].kind = ATTEMPT_UNIX;
    snprintf(checks->attempts[CHECK_UNIX_LATE].name, ATTEMPT_TEXT, "%s/late.sock",
             probe->directory);
    checks->attempts[CHECK_RULESET].kind = ATTEMPT_RULESET;
    checks->attempts[CHECK_NAMESPACE].kind = ATTEMPT_NAMESPACE;
    checks_skip_side(checks, CHECK_RULESET, UNFENCED, "the host's ruleset is never touched");
    checks_skip_side(checks, CHECK_NAMESPACE, UNFENCED, "there is no namespace to leave");
    for (size_t i = 0; is_attached && i < COUNT(own); i++)
        checks_skip(checks, own[i], "that is up to the workload's runtime");
    checks->descriptors[CHECK_NAMESPACE][FENCED] = probe->own_namespace =
        namespace_open(NAMESPACE_OWN, error);
    return probe->own_namespace >= 0 &&
           aim_at_socket(checks, CHECK_UNIX, "", probe->directory, error) &&
           aim_at_socket(checks, CHECK_ABSTRACT, "@", probe->directory, error);
}

static int launch(char **command, const void *runtime_env, struct error *error)
{
    if (chdir("/") != 0) {
        error_system(error, "enter /");
        return -1;
    }
    return exec_command(runtime_env, &(struct launch_options){.command = command, .is_quiet = true},
                        error);
}

static void write_note(const json_t *sandbox, struct probe_report *report)
{
    struct span kind = span_of(json_get_string(sandbox, "kind"));
    struct error note;

    error_set(&note, "%s",
              span_is(kind, "attached") ? "The attempts were made in the workload's network "
                                          "namespace, by a command of the probe's."
              : span_is(kind, "tap")
                  ? "The attempts were made where the guest's monitor runs, not in the guest."
                  : "The attempts were made as \"postern sandbox exec\" runs a command.");
    if (json_get_string(sandbox, "trouble"))
        error_append(&note, " The sandbox is closed: %s.", json_get_string(sandbox, "trouble"));
    snprintf(report->note, sizeof(report->note), "%s", note.text);
}

static void end_probe(struct sandbox_probe *probe)
{
    canaries_free(&probe->checks.canaries);
    local_addresses_free(&probe->local);
    system_close(&probe->routes.icmp);
    system_close(&probe->own_namespace);
    if (probe->directory[0]) {
        unlink(probe->checks.attempts[CHECK_UNIX].name);
        rmdir(probe->directory);
    }
}

/* Signals wait, so that nothing is left in /tmp. */
static bool inquire(const json_t *sandbox, const json_t *runtime_env, struct probe_report *report,
                    struct error *error)
{
    struct sandbox_probe probe = {
        .routes.icmp = -1, .is_linked = json_object_get(runtime_env, "link"), .own_namespace = -1};
    sigset_t all, before;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    checks_init(&probe.checks, report);
    probe.checks.launch = launch;
    probe.checks.job = runtime_env;
    write_note(sandbox, report);
    bool done = find_routes(&probe, runtime_env, error);
    if (done)
        aim_at_addresses(&probe.checks, &probe.routes);
    done = done &&
           aim_at_confinement(
               &probe, span_is(span_of(json_get_string(sandbox, "kind")), "attached"), error) &&
           checks_run(&probe.checks, error);
    end_probe(&probe);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return done;
}

static const json_t *find_sandbox(const json_t *list, const char *name, struct error *error)
{
    JSON_FOREACH (sandbox, json_object_get(list, "sandboxes"))
        if (span_is(span_of(json_get_string(sandbox, "name")), name))
            return sandbox;
    error_set(error, "the sandbox \"%s\" is gone", name);
    return NULL;
}

bool probe_sandbox(const char *name, const char *control, struct probe_report *report,
                   struct error *error)
{
    if (!namespace_can_enter())
        return error_set(error,
                         "entering a named sandbox takes root; run: sudo postern probe "
                         "--sandbox %s",
                         name);
    json_t *runtime_env = control_call(control, control_request("env", name), error);
    json_t *list = runtime_env ? control_call(control, control_request("list", NULL), error) : NULL;
    const json_t *sandbox = list ? find_sandbox(list, name, error) : NULL;
    bool done = sandbox && inquire(sandbox, runtime_env, report, error);

    json_decref(list);
    json_decref(runtime_env);
    return done;
}
