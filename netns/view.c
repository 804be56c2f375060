#include "netns/view.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/system.h"

/* From linux/mount.h, which clashes with some versions of sys/mount.h. */
enum {
    CLONE_TREE = 1,
    WHOLE_TREE = 0x8000,
    FROM_DESCRIPTOR = 4
};

#define BLANK_FILE VIEW_DIRECTORY "/.masked-file"
#define BLANK_DIRECTORY VIEW_DIRECTORY "/.masked-directory"

const char *view_add_file(struct view *view, struct arena *arena, const char *name,
                          struct span content)
{
    struct view_file *file = ARENA_PUSH(arena, view->files, view->file_count);

    file->path = arena_format(arena, VIEW_DIRECTORY "/%s", name);
    file->content = (struct span){.data = arena_span(arena, content), .length = content.length};
    return file->path;
}

void view_cover(struct view *view, struct arena *arena, const char *file, const char *target)
{
    *ARENA_PUSH(arena, view->covers, view->cover_count) =
        (struct view_cover){.file = file, .target = arena_text(arena, target)};
}

void view_hide(struct view *view, struct arena *arena, const char *path)
{
    char real[PATH_MAX];

    if (realpath(path, real) && !paths_contain(&view->secrets, real))
        paths_add(&view->secrets, arena, real);
}

bool view_survey(struct view *view, const struct paths *shared_sockets, struct arena *arena,
                 struct error *error)
{
    char directory[PATH_MAX];

    if (!getcwd(directory, sizeof(directory)))
        return error_system(error, "find the working directory");
    view->directory = arena_text(arena, directory);
    for (size_t i = 0; i < shared_sockets->count; i++)
        if (!shared_sockets_add(&view->shared_sockets, shared_sockets->items[i], arena, error))
            return false;
    return survey_sockets(shared_sockets, view->directory, arena, &view->sockets, error) &&
           survey_aliases(&view->sockets, arena, error) &&
           survey_aliases(&view->secrets, arena, error);
}

static int clone_tree(const char *path)
{
    return (int)syscall(SYS_open_tree, AT_FDCWD, path, CLONE_TREE | WHOLE_TREE | O_CLOEXEC);
}

/* Takes over `tree`. If the target is a symbolic link, it is the link that is covered. */
static bool attach_tree(int tree, const char *target)
{
    bool attached =
        tree >= 0 && syscall(SYS_move_mount, tree, "", AT_FDCWD, target, FROM_DESCRIPTOR) == 0;

    system_close(&tree);
    return attached;
}

bool view_bind(int fd, const char *target)
{
    return attach_tree((int)syscall(SYS_open_tree, fd, "", CLONE_TREE | AT_EMPTY_PATH | O_CLOEXEC),
                       target);
}

static bool mount_tmpfs(const char *path)
{
    return mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") == 0;
}

/* Whether it must be carried over into the fresh /run. */
static bool works_in_run(const struct view *view)
{
    return span_starts(span_of(view->directory), "/run/") &&
           !path_is_within(view->directory, VIEW_DIRECTORY);
}

static bool make_run_directories(const struct view *view)
{
    const char *runtime = view->runtime_directory;

    if (runtime && path_is_within(runtime, "/run/user") && system_make_directories(runtime, 0755))
        chmod(runtime, 0700);
    return mkdir("/run/lock", 01777) == 0 && mkdir(VIEW_DIRECTORY, 0755) == 0;
}

static bool may_rename_in(const char *directory)
{
    struct stat status;

    return getuid() == 0 || stat(directory, &status) != 0 || status.st_uid == getuid() ||
           access(directory, W_OK) == 0;
}

/* The directories above the secrets that the command could rename. */
static struct paths find_pins(const struct paths *secrets, struct arena *arena)
{
    struct paths pins = {0};

    for (size_t i = 0; i < secrets->count; i++) {
        const char *path = secrets->items[i], *parent = "/";
        for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
            const char *directory = arena_copy(arena, path, (size_t)(slash - path));
            if (may_rename_in(parent) && !paths_contain(&pins, directory))
                paths_add(&pins, arena, directory);
            parent = directory;
        }
    }
    return pins;
}

static int *clone_trees(const struct paths *paths, struct arena *arena)
{
    int *trees = arena_new(arena, paths->count * sizeof(int));

    for (size_t i = 0; i < paths->count; i++)
        trees[i] = clone_tree(paths->items[i]);
    return trees;
}

/*
 * A directory cannot be renamed while anything is mounted on it, even by way of another mount. So
 * the directories to pin are stacked on /run, each covered by the next and the last by the fresh
 * /run. Their usual paths then cross no new mount, which would break rename() and link().
 */
static bool renew_run(const struct view *view, struct error *error)
{
    struct arena arena = {0};
    struct paths pins = find_pins(&view->secrets, &arena);
    int *pinned = clone_trees(&pins, &arena);
    int kept = works_in_run(view) ? clone_tree(view->directory) : -1;
    bool done = true;

    for (size_t i = 0; done && i < pins.count; i++)
        done = attach_tree(pinned[i], "/run") || error_system(error, "pin %s", pins.items[i]);
    done = done && ((mount_tmpfs("/run") && make_run_directories(view)) ||
                    error_system(error, "mount a fresh /run"));
    if (done && works_in_run(view))
        done = (system_make_directories(view->directory, 0755) &&
                attach_tree(kept, view->directory)) ||
               error_system(error, "keep %s in the sandbox", view->directory);
    arena_free(&arena);
    return done;
}

static bool write_files(const struct view *view, struct error *error)
{
    bool done = mount_tmpfs(VIEW_DIRECTORY) && mknod(BLANK_FILE, S_IFREG, 0) == 0 &&
                mknod(VIEW_SOCKET_MASK, S_IFREG, 0) == 0 && mkdir(BLANK_DIRECTORY, 0) == 0;

    for (size_t i = 0; done && i < view->file_count; i++)
        done = system_write_file(view->files[i].path, O_CREAT, view->files[i].content);
    done = done && mount(NULL, VIEW_DIRECTORY, NULL, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV,
                         "") == 0;
    return done || error_system(error, "fill " VIEW_DIRECTORY);
}

/* What is gone, or is out of reach even with our capabilities, needs no cover. */
static bool cover(const char *file, const char *target, struct error *error)
{
    struct stat status;

    if (lstat(target, &status) != 0 && (errno == ENOENT || errno == EACCES || errno == ENOTDIR))
        return true;
    if (!file)
        file = S_ISDIR(status.st_mode) ? BLANK_DIRECTORY : BLANK_FILE;
    return attach_tree(clone_tree(file), target) || errno == ENOENT ||
           error_system(error, "mount over %s", target);
}

/* `file` is NULL for an empty one of the right kind. */
static bool mask(const char *file, const struct paths *paths, struct error *error)
{
    for (size_t i = 0; i < paths->count; i++)
        if (!path_is_within(VIEW_DIRECTORY, paths->items[i]) &&
            !cover(file, paths->items[i], error))
            return false;
    return true;
}

/*
 * The old working directory may lie under a mask, or lead to the old /run. It is kept only if it
 * cannot be reached by its path, as after `sudo -u`.
 */
static bool change_directory(const struct view *view, struct error *error)
{
    for (size_t i = 0; i < view->secrets.count; i++)
        if (path_is_within(view->directory, view->secrets.items[i]))
            return error_set(error, "cannot work in %s, which is hidden from the command",
                             view->directory);
    return chdir(view->directory) == 0 ||
           (errno == EACCES && !path_is_within(view->directory, "/run")) ||
           error_system(error, "enter %s in the sandbox", view->directory);
}

bool view_build(const struct view *view, int host_run, struct error *error)
{
    mode_t old_mask = umask(0);
    bool done = (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 ||
                 error_system(error, "make the sandbox's mounts private")) &&
                renew_run(view, error) && write_files(view, error) &&
                shared_sockets_mount(&view->shared_sockets, host_run, view->directory, error);

    umask(old_mask);
    for (size_t i = 0; done && i < view->cover_count; i++)
        done = cover(view->covers[i].file, view->covers[i].target, error);
    return done && mask(VIEW_SOCKET_MASK, &view->sockets, error) &&
           mask(NULL, &view->secrets, error) &&
           (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0 ||
            error_system(error, "mount a fresh /proc")) &&
           change_directory(view, error);
}
