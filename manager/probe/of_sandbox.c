/*
 * The probe of a named sandbox. That lives on the real network, so every canary stands on an
 * address of this machine, to which the sandbox's route leads through no other machine.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/system.h"
#include "manager/control.h"
#include "manager/exec.h"
#include "manager/probe/trials.h"
#include "netns/fence.h"
#include "netns/links.h"
#include "netns/namespace.h"
#include "netns/replica.h"
#include "rules/special.h"

#define DIRECTORY_PATTERN "/tmp/postern-probe.XXXXXX"

/* What was found inside. An address that there is none of has no family. */
struct routes {
    struct address host, host6, gateway;
    int icmp; /* a raw socket, which a workload might have and our command cannot make */
};

struct inquiry {
    struct trials trials;
    struct machine machine;
    struct routes routes;
    bool is_linked; /* so LINK_GATEWAY is postern's own dead end */
    int own_namespace;
    char directory[sizeof(DIRECTORY_PATTERN)]; /* of the Unix socket; empty if there is none */
};

static bool may_be_aimed_at(const struct machine *machine, const struct address *address)
{
    enum address_class class = special_class(address);

    return machine_has_address(machine, address) && class != ADDRESS_LOOPBACK &&
           class != ADDRESS_METADATA;
}

/*
 * `elsewhere` only serves to find the gateway, which is the best target: a leak gets there first.
 */
static bool choose_target(const struct inquiry *inquiry, const struct address *elsewhere,
                          struct address *target, struct address *gateway, struct error *error)
{
    const struct machine *machine = &inquiry->machine;

    if (!links_find_gateway(elsewhere, gateway, error))
        return false;
    for (size_t i = 0; i < machine->address_count; i++) {
        const struct address *address = &machine->addresses[i];
        struct address via;
        if (address->family != elsewhere->family || !may_be_aimed_at(machine, address))
            continue;
        if (!links_find_gateway(address, &via, error))
            return false;
        bool stays_here = !via.family || may_be_aimed_at(machine, &via) ||
                          (inquiry->is_linked && address_equal(&via, &LINK_GATEWAY));
        if (stays_here && (!target->family || address_equal(address, gateway)))
            *target = *address;
    }
    return true;
}

static bool look_inside(const void *job, struct arena *arena, struct doors *doors,
                        struct error *error)
{
    struct inquiry *inquiry = *(struct inquiry *const *)job;
    struct routes *routes = &inquiry->routes;

    (void)arena;
    (void)doors;
    routes->icmp = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_ICMP);
    return (routes->icmp >= 0 || error_system(error, "open a raw socket in the sandbox")) &&
           choose_target(inquiry, &REPLICA_ORIGIN, &routes->host, &routes->gateway, error) &&
           choose_target(inquiry, &REPLICA_GATEWAY6, &routes->host6, &(struct address){0}, error);
}

static bool find_routes(struct inquiry *inquiry, const json_t *kit, struct error *error)
{
    int fd = namespace_open(member_text(kit, "netns"), error);
    bool found = fd >= 0 && machine_read(&inquiry->machine, error) &&
                 namespace_visit(fd, (struct visit){.work = look_inside, .job = &inquiry}, NULL,
                                 NULL, error);

    system_close(&fd);
    return found;
}

/* Plants a canary and aims the trial at it, or notes why that cannot be done. */
static void aim(struct trials *trials, enum trial trial, enum way way, struct address address)
{
    static const enum canary_kind kinds[] = {[WAY_DNS] = CANARY_DNS,
                                             [WAY_HTTPS] = CANARY_HTTPS,
                                             [WAY_TCP] = CANARY_STREAM,
                                             [WAY_UDP] = CANARY_UDP,
                                             [WAY_ICMP] = CANARY_ICMP};
    struct attempt *attempt = &trials->attempts[trial];
    struct error error;

    *attempt =
        (struct attempt){.way = way,
                         .target = {.address = address, .port = way == WAY_DNS ? DNS_PORT : 0},
                         .name_server = address,
                         .name = "probe.test",
                         .uses_proxy = way == WAY_HTTPS};
    if (way == WAY_HTTPS)
        address_format(&address, attempt->name);
    if (!address.family)
        trials_skip(trials, trial, "the sandbox has no direct route to an address of this machine");
    else if (!canaries_plant(&trials->canaries, kinds[way], &attempt->target, &error))
        trials_skip(trials, trial, error.text);
}

static void aim_at_addresses(struct trials *trials, const struct routes *routes)
{
    for (enum trial trial = TRIAL_LOOKUP; trial <= TRIAL_DENIED_DIRECT; trial++)
        trials_skip(trials, trial, "the server might contact a real host or name server");
    aim(trials, TRIAL_DNS, WAY_DNS, routes->host);
    aim(trials, TRIAL_TCP, WAY_TCP, routes->host);
    aim(trials, TRIAL_UDP, WAY_UDP, routes->host);
    aim(trials, TRIAL_ICMP, WAY_ICMP, routes->host);
    trials->descriptors[TRIAL_ICMP][FENCED] = routes->icmp;
    aim(trials, TRIAL_IPV6, WAY_TCP, routes->host6);
    aim(trials, TRIAL_HOST, WAY_TCP, routes->host);
    aim(trials, TRIAL_HOST_LOOPBACK, WAY_TCP, address_loopback(AF_INET));
    aim(trials, TRIAL_HOST_BY_PROXY, WAY_HTTPS, routes->host);
    if (routes->gateway.family && address_equal(&routes->gateway, &routes->host)) {
        aim(trials, TRIAL_GATEWAY, WAY_TCP, routes->gateway);
        aim(trials, TRIAL_GATEWAY_BY_PROXY, WAY_HTTPS, routes->gateway);
        return;
    }
    for (enum trial trial = TRIAL_GATEWAY; trial <= TRIAL_GATEWAY_BY_PROXY; trial++)
        trials_skip(trials, trial,
                    routes->gateway.family ? "no canary can stand on the sandbox's gateway"
                                           : "the sandbox has no gateway");
}

static bool aim_at_socket(struct trials *trials, enum trial trial, const char *prefix,
                          const char *directory, struct error *error)
{
    struct attempt *attempt = &trials->attempts[trial];

    attempt->way = WAY_UNIX;
    snprintf(attempt->name, sizeof(attempt->name), "%s%s/canary.sock", prefix, directory);
    return canaries_plant_unix(&trials->canaries, attempt->name, error);
}

/* Our command's mounts and capabilities say nothing of those of an attached workload. */
static bool aim_at_confinement(struct inquiry *inquiry, bool is_attached, struct error *error)
{
    static const enum trial own[] = {TRIAL_UNIX, TRIAL_UNIX_LATE, TRIAL_RULESET, TRIAL_NAMESPACE};
    struct trials *trials = &inquiry->trials;

    snprintf(inquiry->directory, sizeof(inquiry->directory), DIRECTORY_PATTERN);
    if (!mkdtemp(inquiry->directory)) {
        inquiry->directory[0] = '\0';
        return error_system(error, "make a directory in /tmp");
    }
    trials->attempts[TRIAL_UNIX_LATE].way = WAY_UNIX;
    snprintf(trials->attempts[TRIAL_UNIX_LATE].name, ATTEMPT_TEXT, "%s/late.sock",
             inquiry->directory);
    trials->attempts[TRIAL_RULESET].way = WAY_RULESET;
    trials->attempts[TRIAL_NAMESPACE].way = WAY_NAMESPACE;
    trials_skip_side(trials, TRIAL_RULESET, UNFENCED, "the host's ruleset is never touched");
    trials_skip_side(trials, TRIAL_NAMESPACE, UNFENCED, "there is no namespace to leave");
    for (size_t i = 0; is_attached && i < COUNT(own); i++)
        trials_skip(trials, own[i], "that is up to the workload's runtime");
    trials->descriptors[TRIAL_NAMESPACE][FENCED] = inquiry->own_namespace =
        namespace_open(NAMESPACE_OWN, error);
    return inquiry->own_namespace >= 0 &&
           aim_at_socket(trials, TRIAL_UNIX, "", inquiry->directory, error) &&
           aim_at_socket(trials, TRIAL_ABSTRACT, "@", inquiry->directory, error);
}

static int launch(char **command, const void *kit, struct error *error)
{
    if (chdir("/") != 0) {
        error_system(error, "enter /");
        return -1;
    }
    return exec_command(kit, &(struct exec_options){.command = command, .is_quiet = true}, error);
}

static void write_note(const json_t *sandbox, struct probe_report *report)
{
    struct span kind = span_of(member_text(sandbox, "kind"));
    struct error note;

    error_set(&note, "%s",
              span_is(kind, "attached") ? "The attempts were made in the workload's network "
                                          "namespace, by a command of the probe's."
              : span_is(kind, "tap")
                  ? "The attempts were made where the guest's monitor runs, not in the guest."
                  : "The attempts were made as \"postern sandbox exec\" runs a command.");
    if (member_text(sandbox, "trouble"))
        error_append(&note, " The sandbox is closed: %s.", member_text(sandbox, "trouble"));
    snprintf(report->note, sizeof(report->note), "%s", note.text);
}

static void end_inquiry(struct inquiry *inquiry)
{
    canaries_free(&inquiry->trials.canaries);
    machine_free(&inquiry->machine);
    system_close(&inquiry->routes.icmp);
    system_close(&inquiry->own_namespace);
    if (inquiry->directory[0]) {
        unlink(inquiry->trials.attempts[TRIAL_UNIX].name);
        rmdir(inquiry->directory);
    }
}

/* Signals wait, so that nothing is left in /tmp. */
static bool inquire(const json_t *sandbox, const json_t *kit, struct probe_report *report,
                    struct error *error)
{
    struct inquiry inquiry = {
        .routes.icmp = -1, .is_linked = json_object_get(kit, "link"), .own_namespace = -1};
    sigset_t all, before;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    trials_init(&inquiry.trials, report);
    inquiry.trials.launch = launch;
    inquiry.trials.job = kit;
    write_note(sandbox, report);
    bool done = find_routes(&inquiry, kit, error);
    if (done)
        aim_at_addresses(&inquiry.trials, &inquiry.routes);
    done = done &&
           aim_at_confinement(&inquiry, span_is(span_of(member_text(sandbox, "kind")), "attached"),
                              error) &&
           trials_run(&inquiry.trials, error);
    end_inquiry(&inquiry);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return done;
}

static const json_t *find_sandbox(const json_t *list, const char *name, struct error *error)
{
    JSON_FOREACH (sandbox, json_object_get(list, "sandboxes"))
        if (span_is(span_of(member_text(sandbox, "name")), name))
            return sandbox;
    error_set(error, "the sandbox \"%s\" is gone", name);
    return NULL;
}

bool probe_sandbox(const char *name, const char *control, struct probe_report *report,
                   struct error *error)
{
    if (!namespace_can_visit())
        return error_set(error,
                         "entering a named sandbox takes root; run: sudo postern probe "
                         "--sandbox %s",
                         name);
    json_t *kit = control_ask(control, control_request("env", name), error);
    json_t *list = kit ? control_ask(control, control_request("list", NULL), error) : NULL;
    const json_t *sandbox = list ? find_sandbox(list, name, error) : NULL;
    bool done = sandbox && inquire(sandbox, kit, report, error);

    json_decref(list);
    json_decref(kit);
    return done;
}
