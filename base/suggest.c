#include "base/suggest.h"

#include <string.h>

#include "base/span.h"

enum {
    MAX_WORD = 32,
    MAX_DISTANCE = 2
};

static size_t minimum(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The Levenshtein distance: how many letters must be inserted, deleted or replaced. */
static size_t edit_distance(struct span a, struct span b)
{
    size_t row[MAX_WORD + 1];

    if (a.length > MAX_WORD || b.length > MAX_WORD)
        return MAX_WORD;
    for (size_t j = 0; j <= b.length; j++)
        row[j] = j;
    for (size_t i = 0; i < a.length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b.length; j++) {
            size_t changed = diagonal + (ascii_lower(a.data[i]) != b.data[j - 1]);
            diagonal = row[j];
            row[j] = minimum(changed, minimum(row[j], row[j - 1]) + 1);
        }
    }
    return row[b.length];
}

const char *suggest_nearest(const char *word, const char *const *choices)
{
    const char *nearest = NULL;
    size_t shortest = MAX_DISTANCE + 1;

    for (size_t i = 0; choices[i]; i++) {
        size_t steps = edit_distance(span_of(word), span_of(choices[i]));
        if (steps < shortest && steps < strlen(choices[i])) {
            shortest = steps;
            nearest = choices[i];
        }
    }
    return nearest;
}

bool suggest_in_error(struct error *error, const char *word, const char *const *choices)
{
    const char *nearest = suggest_nearest(word, choices);

    /*
     * With two choices, list both. A guess could be the opposite of what was meant: "pull", "push".
     */
    if (nearest && choices[1] && choices[2])
        return error_append(error, "; did you mean \"%s\"?", nearest);
    for (size_t i = 0; choices[i]; i++)
        error_append(error, "%s%s", !i ? "; use " : choices[i + 1] ? ", " : " or ", choices[i]);
    return false;
}
