#include "base/door.h"

#include "base/system.h"

void doors_add(struct doors *doors, struct arena *arena, struct door door)
{
    *ARENA_PUSH(arena, doors->items, doors->count) = door;
}

void doors_close(struct doors *doors)
{
    for (size_t i = 0; i < doors->count; i++)
        system_close(&doors->items[i].fd);
    *doors = (struct doors){0};
}

bool doors_send(const struct doors *doors, int channel, int kind, struct error *error)
{
    for (size_t i = 0; i < doors->count; i++) {
        const struct door *door = &doors->items[i];
        if (!channel_send(
                channel, &(struct message){.kind = kind, .value = door->kind, .detail = door->port},
                door->fd))
            return error_system(error, "hand out a listener");
    }
    return true;
}

bool doors_take(struct doors *doors, struct arena *arena, const struct message *message, int fd,
                struct error *error)
{
    if (fd < 0)
        return error_set(error, "cannot take over the sandbox's listeners: too many open files");
    doors_add(doors, arena,
              (struct door){.kind = message->value, .fd = fd, .port = (uint16_t)message->detail});
    return true;
}
