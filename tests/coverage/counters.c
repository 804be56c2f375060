/*
 * Linked only into the build of `./dev coverage`. The confined proxy cannot open a file to write
 * its counters to, and a killed process writes nothing. So at its start a program lays the file
 * PROGRAM.counters over them, and all its processes count in that one.
 *
 * With WRITE_COUNTERS set, the program only turns that file into gcov's.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern char counters_start[], counters_end[]; /* from counters.ld */
void __gcov_dump(void);
void __wrap___gcov_exit(void);

/* In place of gcov's own writing at the exit. */
void __wrap___gcov_exit(void)
{
}

__attribute__((constructor)) static void share_counters(void)
{
    static const char suffix[] = ".counters";
    size_t size = (size_t)(counters_end - counters_start);
    char path[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", path, sizeof(path) - sizeof(suffix));

    if (length < 0)
        return;
    memcpy(path + length, suffix, sizeof(suffix));
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    if ((lseek(fd, 0, SEEK_END) != (off_t)size && ftruncate(fd, (off_t)size) != 0) ||
        mmap(counters_start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
            MAP_FAILED)
        abort();
    close(fd);
    if (getenv("WRITE_COUNTERS")) {
        __gcov_dump();
        _exit(0);
    }
}
