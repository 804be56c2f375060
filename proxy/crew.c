#include "proxy/crew.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proxy/doorman.h"

enum order {
    ORDER_RELOAD,
    ORDER_DRAIN,
    ORDER_ERRAND,
    ORDER_STOP
};

struct member {
    struct crew *crew;
    pthread_t thread;
    struct worker *worker;
    struct lobby *lobby;
    struct doorman **doormen;
    size_t doorman_count;

    int bell; /* an eventfd: there is a new order */
    struct task task;
    struct watch watch;
    bool has_stopped;
};

struct crew {
    sem_t go, done;
    _Atomic enum order order;
    struct policy *_Atomic policy; /* for ORDER_RELOAD */
    const struct errand *_Atomic errand;
    size_t size;
    struct member members[];
};

static void await(sem_t *semaphore, size_t count)
{
    while (count--)
        TEMP_FAILURE_RETRY(sem_wait(semaphore));
}

static void obey(void *context)
{
    struct member *member = context;
    struct crew *crew = member->crew;
    eventfd_t rings;

    watch_arm(&member->watch);
    if (eventfd_read(member->bell, &rings) != 0)
        return;
    if (crew->order == ORDER_RELOAD) {
        lobby_reload(member->lobby, crew->policy);
    } else if (crew->order == ORDER_ERRAND) {
        crew->errand->run(member->worker, crew->errand->context);
    } else {
        while (member->doorman_count)
            doorman_free(member->doormen[--member->doorman_count]);
        lobby_drain(member->lobby);
        member->has_stopped = crew->order == ORDER_STOP;
    }
    sem_post(&crew->done);
}

static void *work(void *context)
{
    struct member *member = context;

    sem_post(&member->crew->done);
    await(&member->crew->go, 1);
    while (!member->has_stopped)
        worker_turn(member->worker);
    lobby_free(member->lobby);
    watch_stop(&member->watch);
    worker_free(member->worker);
    close(member->bell);
    free(member->doormen);
    return NULL;
}

static bool hire(struct member *member, struct commons *commons, struct policy *policy,
                 const int *listeners, size_t listener_count, struct error *error)
{
    if (!(member->worker = worker_new(commons, error)))
        return false;
    member->lobby = lobby_new(member->worker, policy);
    member->doormen = memory_new(listener_count * sizeof(struct doorman *));
    for (size_t i = 0; i < listener_count; i++) {
        int fd = fcntl(listeners[i], F_DUPFD_CLOEXEC, 0);
        if (fd < 0)
            return error_system(error, "share a listener");
        member->doormen[member->doorman_count++] =
            doorman_new_shared(member->worker, member->lobby, fd);
    }
    if ((member->bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0)
        return error_system(error, "make an eventfd");
    task_init(&member->task, &member->worker->loop, obey, member);
    watch_init(&member->watch, &member->task, member->bell, EV_READ);
    watch_arm(&member->watch);
    errno = pthread_create(&member->thread, NULL, work, member);
    return !errno || error_system(error, "start a worker");
}

struct crew *crew_new(struct commons *commons, size_t size, struct policy *policy,
                      const int *listeners, size_t listener_count, struct error *error)
{
    struct crew *crew = memory_new(sizeof(*crew) + size * sizeof(struct member));

    sem_init(&crew->go, 0, 0);
    sem_init(&crew->done, 0, 0);
    for (; crew->size < size; crew->size++) {
        crew->members[crew->size].crew = crew;
        /* Threads that have started still use the crew, so it stays until the process ends. */
        if (!hire(&crew->members[crew->size], commons, policy, listeners, listener_count, error))
            return NULL;
    }
    for (size_t i = 0; i < listener_count; i++)
        close(listeners[i]);
    await(&crew->done, size);
    return crew;
}

void crew_start(struct crew *crew)
{
    for (size_t i = 0; i < crew->size; i++)
        sem_post(&crew->go);
}

static void give(struct crew *crew, enum order order)
{
    crew->order = order;
    for (size_t i = 0; i < crew->size; i++)
        eventfd_write(crew->members[i].bell, 1);
    await(&crew->done, crew->size);
}

void crew_reload(struct crew *crew, struct policy *policy)
{
    crew->policy = policy;
    give(crew, ORDER_RELOAD);
}

void crew_send(struct crew *crew, size_t worker, struct errand errand)
{
    crew->errand = &errand;
    crew->order = ORDER_ERRAND;
    eventfd_write(crew->members[worker].bell, 1);
    await(&crew->done, 1);
    crew->errand = NULL;
}

void crew_drain(struct crew *crew)
{
    give(crew, ORDER_DRAIN);
}

void crew_free(struct crew *crew)
{
    give(crew, ORDER_STOP);
    for (size_t i = 0; i < crew->size; i++)
        pthread_join(crew->members[i].thread, NULL);
    sem_destroy(&crew->go);
    sem_destroy(&crew->done);
    free(crew);
}
