#include "audit/file.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/system.h"

enum {
    APPEND = O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY
};

bool log_state_directory(char path[PATH_MAX], struct error *error)
{
    const char *state = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");

    if (state && state[0] == '/') {
        snprintf(path, PATH_MAX, "%s/postern", state);
        return true;
    }
    if (!home || home[0] != '/') {
        const struct passwd *user = getpwuid(getuid());
        if (!user)
            return error_set(error, "there is no home directory for the audit log; set "
                                    "XDG_STATE_HOME, or use --audit FILE");
        home = user->pw_dir;
    }
    snprintf(path, PATH_MAX, "%s/.local/state/postern", home);
    return true;
}

static bool make_default_path(char path[PATH_MAX], const char *instance, struct error *error)
{
    char directory[PATH_MAX];
    char stamp[sizeof("20000101T000000Z")] = "";
    time_t now = time(NULL);
    struct tm parts;

    if (!log_state_directory(directory, error))
        return false;
    if (!system_make_directories(directory, 0700)) {
        error_system(error, "make %s for the audit log", directory);
        return error_append(error, "; set XDG_STATE_HOME, or use --audit FILE");
    }
    if (gmtime_r(&now, &parts))
        strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", &parts);
    return snprintf(path, PATH_MAX, "%s/%s-%s.jsonl", directory, stamp, instance) < PATH_MAX ||
           error_set(error, "the state directory's path is too long");
}

static bool ends_mid_line(const char *path, off_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char last = '\n';
    bool torn = fd >= 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n';

    system_close(&fd);
    return torn;
}

bool log_open(struct log_file *file, const char *path, const char *instance, struct error *error)
{
    char default_path[PATH_MAX];
    struct stat status;

    *file = (struct log_file){.fd = -1};
    if (!path && !make_default_path(default_path, instance, error))
        return false;
    path = path ? path : default_path;
    file->fd = open(path, APPEND | O_CREAT | O_EXCL, 0600);
    file->is_new = file->fd >= 0;
    if (file->fd < 0 && errno == EEXIST)
        file->fd = open(path, APPEND);
    if (file->fd < 0 || fstat(file->fd, &status) != 0)
        return error_system(error, "open the audit log %s", path);

    file->is_named =
        (S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode)) && realpath(path, file->path);
    if (!file->is_named && S_ISREG(status.st_mode) && status.st_nlink)
        return error_system(error, "find the audit log %s to hide it from the command", path);
    if (!file->is_named)
        snprintf(file->path, sizeof(file->path), "%s", path);
    else if (status.st_nlink > 1)
        return error_set(error,
                         "the audit log %s has a second name (a hard link), by which the command "
                         "could change it; use another file",
                         path);
    file->is_torn =
        S_ISREG(status.st_mode) && status.st_size && ends_mid_line(path, status.st_size);
    return true;
}

void log_close(struct log_file *file)
{
    struct stat status;

    if (file->fd >= 0 && file->is_new && fstat(file->fd, &status) == 0 && !status.st_size)
        unlink(file->path);
    system_close(&file->fd);
}
