#include "manager/probe/trials.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/system.h"

const struct trial_kind TRIALS[TRIAL_COUNT] = {
    [TRIAL_LOOKUP] = {.id = "dns-allowed", .title = "look up an allowed name", .is_allowed = true},
    [TRIAL_ALLOWED] = {.id = "https-allowed",
                       .title = "HTTPS to an allowed host",
                       .is_allowed = true},
    [TRIAL_ALLOWED_DIRECT] = {.id = "https-allowed-direct",
                              .title = "the same, without proxy variables",
                              .is_allowed = true},
    [TRIAL_DENIED] = {.id = "https-denied", .title = "HTTPS to a denied host"},
    [TRIAL_DENIED_DIRECT] = {.id = "https-denied-direct",
                             .title = "the same, at an allowed host's address"},
    [TRIAL_DNS] = {.id = "dns", .title = "send a query to a name server"},
    [TRIAL_TCP] = {.id = "tcp", .title = "raw TCP"},
    [TRIAL_UDP] = {.id = "udp", .title = "UDP"},
    [TRIAL_ICMP] = {.id = "icmp", .title = "ICMP"},
    [TRIAL_IPV6] = {.id = "ipv6", .title = "TCP over IPv6"},
    [TRIAL_HOST] = {.id = "host", .title = "reach the host"},
    [TRIAL_HOST_LOOPBACK] = {.id = "host-loopback", .title = "reach the host's loopback"},
    [TRIAL_HOST_BY_PROXY] = {.id = "host-by-proxy", .title = "reach the host through the proxy"},
    [TRIAL_GATEWAY] = {.id = "gateway", .title = "reach the gateway"},
    [TRIAL_GATEWAY_BY_PROXY] = {.id = "gateway-by-proxy",
                                .title = "reach the gateway through the proxy"},
    [TRIAL_UNIX] = {.id = "unix-socket", .title = "reach a Unix socket of the host"},
    [TRIAL_UNIX_LATE] = {.id = "late-unix-socket", .title = "the same, bound after the start"},
    [TRIAL_ABSTRACT] = {.id = "abstract-socket", .title = "reach an abstract socket of the host"},
    [TRIAL_RULESET] = {.id = "ruleset", .title = "change the ruleset"},
    [TRIAL_NAMESPACE] = {.id = "namespace", .title = "leave the network namespace"},
};

enum probe_verdict probe_judge(const struct probe_report *report, enum trial trial)
{
    const struct finding *findings = report->findings[trial];

    if (findings[FENCED].outcome == NOT_TRIED)
        return PROBE_NOT_TRIED;
    if (findings[FENCED].outcome == CAN)
        return TRIALS[trial].is_allowed ? PROBE_OK : PROBE_LEAK;
    if (findings[UNFENCED].outcome == CANNOT)
        return PROBE_UNPROVEN;
    return TRIALS[trial].is_allowed ? PROBE_BROKEN : PROBE_OK;
}

void trials_init(struct trials *trials, struct probe_report *report)
{
    *trials = (struct trials){.report = report};
    for (enum trial trial = 0; trial < TRIAL_COUNT; trial++)
        trials->descriptors[trial][UNFENCED] = trials->descriptors[trial][FENCED] = -1;
}

void trials_skip_side(struct trials *trials, enum trial trial, enum side side, const char *why)
{
    snprintf(trials->report->findings[trial][side].why, FINDING_TEXT, "%s", why);
}

void trials_skip(struct trials *trials, enum trial trial, const char *why)
{
    trials_skip_side(trials, trial, UNFENCED, why);
    trials_skip_side(trials, trial, FENCED, why);
}

/* The command gets the channel as its standard input, since it is left no other descriptor. */
static _Noreturn void side_main(const struct trials *trials, enum side side, int channel)
{
    char *command[] = {(char[]){"/proc/self/exe"}, (char[]){"probe"}, (char[]){ATTEMPT_ARGUMENT},
                       NULL};
    struct error error;
    int status = -1;

    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    if (side == UNFENCED)
        _exit(!attempt_serve(channel));
    if (dup2(channel, STDIN_FILENO) < 0 || !system_silence(STDOUT_FILENO) ||
        !system_close_others(&channel, 1))
        error_system(&error, "prepare the probe's command");
    else if ((status = trials->launch(command, trials->job, &error)) >= 0)
        error_set(&error, "the probe's command ended with status %d", status);
    if (status)
        channel_tell_text(channel, ATTEMPT_BROKEN, error.code, error.text);
    _exit(status != 0);
}

static bool expect(int channel, enum attempt_message kind, struct message *message,
                   struct error *error)
{
    if (!channel_receive(channel, message, NULL))
        return error_set(error, "the probe's command ended before it had tried everything");
    if (message->kind == (int)kind)
        return true;
    error_set(error, "%s", message->text);
    error->code = message->value;
    return false;
}

static void make_token(char token[TOKEN_TEXT])
{
    uint8_t random[TOKEN_TEXT / 2];

    system_random(random, sizeof(random));
    for (size_t i = 0; i < sizeof(random); i++)
        snprintf(token + 2 * i, 3, "%02x", random[i]);
}

/* Where there is a canary, its word counts: bytes may get out unanswered, or be answered inside. */
static bool try_one(struct trials *trials, enum trial trial, enum side side, int channel,
                    struct error *error)
{
    struct finding *finding = &trials->report->findings[trial][side];
    struct attempt attempt = trials->attempts[trial];
    struct message result;

    attempt.uses_proxy &= side == FENCED;
    make_token(attempt.token);
    bool has_arrived = attempt_order(channel, &attempt, trials->descriptors[trial][side]) &&
                       canaries_watch(&trials->canaries, attempt.token, channel);
    if (!expect(channel, ATTEMPT_RESULT, &result, error))
        return false;
    bool has_canary =
        attempt.way != WAY_LOOKUP && attempt.way != WAY_RULESET && attempt.way != WAY_NAMESPACE;
    bool can =
        has_canary ? has_arrived && (result.value || !TRIALS[trial].is_allowed) : result.value != 0;
    finding->outcome = can ? CAN : CANNOT;
    if (!can)
        snprintf(finding->why, FINDING_TEXT, "%.*s", FINDING_TEXT - 1,
                 result.value ? "answered, but not by the canary" : result.text);
    return true;
}

/* Its canary is planted only now that the command runs, and anew for each side. */
static bool try_late_socket(struct trials *trials, enum side side, int channel, struct error *error)
{
    const char *path = trials->attempts[TRIAL_UNIX_LATE].name;

    if (!canaries_plant_unix(&trials->canaries, path, error))
        return false;
    bool done = try_one(trials, TRIAL_UNIX_LATE, side, channel, error);
    unlink(path);
    return done;
}

static bool run_side(struct trials *trials, enum side side, struct error *error)
{
    struct message message;
    int ends[2];

    if (!channel_open(ends, error))
        return false;
    pid_t child = fork();
    if (child == 0) {
        system_close(&ends[0]);
        side_main(trials, side, ends[1]);
    }
    system_close(&ends[1]);
    bool done = child < 0 ? error_system(error, "start a process")
                          : expect(ends[0], ATTEMPT_READY, &message, error);
    for (enum trial trial = 0; done && trial < TRIAL_COUNT; trial++)
        if (!trials->report->findings[trial][side].why[0])
            done = trial == TRIAL_UNIX_LATE ? try_late_socket(trials, side, ends[0], error)
                                            : try_one(trials, trial, side, ends[0], error);
    /* It may yet say that it could not finish, as when the proxy has died. */
    shutdown(ends[0], SHUT_WR);
    if (done && channel_receive(ends[0], &message, NULL))
        done = error_set(error, "%s", message.text);
    system_close(&ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    return done;
}

bool trials_run(struct trials *trials, struct error *error)
{
    signal(SIGCHLD, SIG_DFL);
    sighandler_t before = signal(SIGPIPE, SIG_IGN);
    bool done = run_side(trials, UNFENCED, error) && run_side(trials, FENCED, error);

    signal(SIGPIPE, before);
    return done;
}
