#include "manager/ca/signer.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/ipc.h"
#include "base/memory.h"
#include "base/privileges.h"
#include "base/system.h"
#include "manager/ca/ca.h"
#include "manager/state_dir.h"

enum {
    MAX_CONNECTIONS = 512 /* twice the most workers that a proxy can have */
};

/* Returns false if the worker has gone, or does not read its answers. */
static bool answer_request(const struct ca *ca, int connection)
{
    struct sign_request request;
    struct buffer answer = {0};
    ssize_t length = recv(connection, &request, sizeof(request), MSG_DONTWAIT | MSG_TRUNC);

    if (length <= 0)
        return false;
    if (length != sizeof(request) || !ca_sign(ca, &request, &answer))
        buffer_add_byte(&answer, 0);
    bool sent = send(connection, buffer_span(&answer).data, buffer_length(&answer),
                     MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    buffer_free(&answer);
    return sent;
}

/* Answers one request of each worker in turn, until the channel closes. */
static void serve_workers(const struct ca *ca, int channel)
{
    struct pollfd fds[1 + MAX_CONNECTIONS] = {{.fd = channel, .events = POLLIN}};
    struct ipc_message message;
    size_t count = 1;
    int fd = -1;

    while (poll(fds, count, -1) > 0) {
        for (size_t i = count - 1; i > 0; i--) {
            if (!fds[i].revents || answer_request(ca, fds[i].fd))
                continue;
            close(fds[i].fd);
            fds[i] = fds[--count];
        }
        if (!fds[0].revents)
            continue;
        if (!ipc_receive(channel, &message, &fd))
            return;
        if (fd >= 0 && count < COUNT(fds))
            fds[count++] = (struct pollfd){.fd = fd, .events = POLLIN};
        else
            system_close(&fd);
    }
}

static struct ca *obtain_ca(const struct ca_source *source, struct error *error)
{
    if (source->certificate_file)
        return ca_load(source->certificate_file, source->key_file, error);
    return source->state_directory ? state_dir_load_ca(source->state_directory, error)
                                   : ca_new(source->new_name, error);
}

/* The first message to the manager has a descriptor of the certificate, or an error's text. */
static _Noreturn void signer_main(const struct ca_source *source, int channel)
{
    struct buffer pem = {0};
    struct error error;
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    prctl(PR_SET_NAME, "postern-signer", 0, 0, 0);
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    struct ca *ca = obtain_ca(source, &error);
    if (!ca) {
        ipc_send_text(channel, 0, 0, error.text);
        _exit(EXIT_FAILURE);
    }
    ca_add_pem(ca, &pem);
    ipc_send(channel, &(struct ipc_message){0}, system_memory_file(buffer_span(&pem)));
    if ((system_detach(&channel, 1) || error_system(&error, "start the signer")) &&
        privileges_forbid_files(&error) && privileges_confine_proxy(&error))
        serve_workers(ca, channel);
    else
        log_stderr("%s", error.text);
    _exit(EXIT_SUCCESS);
}

static bool receive_certificate(struct signer *signer, struct error *error)
{
    struct ipc_message message;
    int fd = -1;

    if (!ipc_receive(signer->channel, &message, &fd))
        return error_set(error, "the signer has died");
    if (message.text[0])
        return error_set(error, "%s", message.text);
    bool received = system_read(fd, SIZE_MAX, &signer->certificate) ||
                    error_system(error, "take the CA's certificate from the signer");
    system_close(&fd);
    return received;
}

bool signer_start(struct signer *signer, const struct ca_source *source, struct error *error)
{
    int ends[2];

    if (!ipc_open(ends, error))
        return false;
    pid_t pid = fork();
    if (pid == 0)
        signer_main(source, ends[1]);
    system_close(&ends[1]);
    if (pid < 0) {
        system_close(&ends[0]);
        return error_system(error, "start the signer");
    }
    *signer = (struct signer){.pid = pid, .channel = ends[0]};
    if (receive_certificate(signer, error))
        return true;
    signer_stop(signer);
    return false;
}

int signer_channel(const struct signer *signer)
{
    return signer->pid ? signer->channel : -1;
}

bool signer_has_died(const struct signer *signer)
{
    return poll(&(struct pollfd){.fd = signer_channel(signer)}, 1, 0) > 0;
}

void signer_stop(struct signer *signer)
{
    if (!signer->pid)
        return;
    kill(signer->pid, SIGKILL);
    waitpid(signer->pid, NULL, 0);
    close(signer->channel);
    buffer_free(&signer->certificate);
    *signer = (struct signer){0};
}
