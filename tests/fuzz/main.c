/* The driver for libFuzzer. FUZZ_TARGET names the target; without it, their names are printed. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *count, char ***words);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct target *chosen;

void fuzz_fail(const char *file, int line, const char *match)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, match);
    abort();
}

int LLVMFuzzerInitialize(int *count, char ***words)
{
    const char *name = getenv("FUZZ_TARGET");

    (void)count, (void)words;
    for (size_t i = 0; i < TARGET_COUNT; i++)
        if (span_is(span_of(name), TARGETS[i].name))
            chosen = &TARGETS[i];
    if (chosen)
        return 0;
    if (name)
        fprintf(stderr, "There is no target \"%s\". There are:\n", name);
    for (size_t i = 0; i < TARGET_COUNT; i++)
        puts(TARGETS[i].name);
    exit(name ? 2 : 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run(chosen, (struct span){.data = (const char *)data, .length = size});
    return 0;
}
