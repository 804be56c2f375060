#include "rules/squid/regex.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum operation {
    BYTE, /* matches `value` or `other` */
    SET,
    FORK, /* continues at the next step, and also at `jump` */
    JUMP,
    ASSERT, /* `value` is ^, $, b, B, < or > */
};

struct set {
    uint8_t bits[32];
};

/*
 * Jumps are relative, so that steps can be moved and copied. Running past the last step is a match.
 */
struct regex_step {
    enum operation operation;
    uint8_t value, other;
    int16_t jump;
    const struct set *set;
};

struct regex_parser {
    struct span rest;
    bool ignore_case;
    struct arena *arena;
    struct regex_step *steps;
    size_t count;
    const char *problem;
};

static int is_word(int c)
{
    return isalnum(c) || c == '_';
}

static void fail(struct regex_parser *parser, const char *problem)
{
    parser->problem = parser->problem ? parser->problem : problem;
    parser->rest.length = 0;
}

static bool take(struct regex_parser *parser, const char *text)
{
    return span_take(&parser->rest, text);
}

static uint8_t take_byte(struct regex_parser *parser, const char *problem)
{
    uint8_t byte = parser->rest.length ? (uint8_t)parser->rest.data[0] : 0;

    if (!parser->rest.length)
        fail(parser, problem);
    parser->rest = span_after(parser->rest, 1);
    return byte;
}

static void insert(struct regex_parser *parser, size_t place, struct regex_step step)
{
    if (parser->count == REGEX_MAX_STEPS)
        fail(parser, "it is too large once its repetitions are written out");
    if (parser->problem)
        return;
    memmove(&parser->steps[place + 1], &parser->steps[place],
            (parser->count++ - place) * sizeof(step));
    parser->steps[place] = step;
}

static void emit(struct regex_parser *parser, struct regex_step step)
{
    insert(parser, parser->count, step);
}

static bool set_has(const struct set *set, int byte)
{
    return set->bits[byte / 8] >> byte % 8 & 1;
}

static void set_add(struct set *set, int first, int last, int (*test)(int))
{
    for (int byte = first; byte <= last; byte++)
        if (!test || test(byte))
            set->bits[byte / 8] |= 1 << byte % 8;
}

static void emit_set(struct regex_parser *parser, const struct set *given, bool negated)
{
    struct set *set = arena_new(parser->arena, sizeof(*set));

    for (int byte = 0; byte <= UINT8_MAX; byte++)
        if ((set_has(given, byte) ||
             (parser->ignore_case &&
              (set_has(given, tolower(byte)) || set_has(given, toupper(byte))))) != negated)
            set_add(set, byte, byte, NULL);
    emit(parser, (struct regex_step){.operation = SET, .set = set});
}

static void read_class(struct regex_parser *parser, struct set *set)
{
    static const struct {
        const char *name;
        int (*test)(int);
    } classes[] = {{.name = "alnum:]", .test = isalnum}, {.name = "alpha:]", .test = isalpha},
                   {.name = "blank:]", .test = isblank}, {.name = "cntrl:]", .test = iscntrl},
                   {.name = "digit:]", .test = isdigit}, {.name = "graph:]", .test = isgraph},
                   {.name = "lower:]", .test = islower}, {.name = "print:]", .test = isprint},
                   {.name = "punct:]", .test = ispunct}, {.name = "space:]", .test = isspace},
                   {.name = "upper:]", .test = isupper}, {.name = "xdigit:]", .test = isxdigit}};

    for (size_t i = 0; i < COUNT(classes); i++) {
        if (take(parser, classes[i].name)) {
            set_add(set, 0, UINT8_MAX, classes[i].test);
            return;
        }
    }
    fail(parser, "it has an unknown character class");
}

static void read_bracket(struct regex_parser *parser)
{
    static const char unclosed[] = "a [ is not closed";
    bool negated = take(parser, "^");
    struct set set = {0};

    do {
        if (take(parser, "[.") || take(parser, "[="))
            fail(parser, "collating elements are not supported");
        if (take(parser, "[:")) {
            read_class(parser, &set);
            continue;
        }
        uint8_t first = take_byte(parser, unclosed);
        uint8_t last = !span_starts(parser->rest, "-]") && take(parser, "-")
                           ? take_byte(parser, unclosed)
                           : first;
        if (last < first)
            fail(parser, "a range runs backward");
        set_add(&set, first, last, NULL);
    } while (!parser->problem && !take(parser, "]"));
    emit_set(parser, &set, negated);
}

static void emit_byte(struct regex_parser *parser, uint8_t byte)
{
    emit(
        parser,
        parser->ignore_case
            ? (struct regex_step){.operation = BYTE, .value = tolower(byte), .other = toupper(byte)}
            : (struct regex_step){.operation = BYTE, .value = byte, .other = byte});
}

/* Any other letter stands for itself: to glibc, \d is d. */
static void read_escape(struct regex_parser *parser)
{
    uint8_t byte = take_byte(parser, "it ends with a backslash");
    struct set set = {0};

    if (byte >= '1' && byte <= '9') {
        fail(parser, "a back-reference cannot be matched in bounded time");
    } else if (tolower(byte) == 'w' || tolower(byte) == 's') {
        set_add(&set, 0, UINT8_MAX, tolower(byte) == 'w' ? is_word : isspace);
        emit_set(parser, &set, isupper(byte));
    } else if (byte && strchr("bB<>`'", byte)) {
        emit(parser, (struct regex_step){.operation = ASSERT,
                                         .value = byte == '`'    ? '^'
                                                  : byte == '\'' ? '$'
                                                                 : byte});
    } else {
        emit_byte(parser, byte);
    }
}

/* Replaces the steps from `start` on with their repetition. `most` is SIZE_MAX for no limit. */
static void repeat(struct regex_parser *parser, size_t start, size_t least, size_t most)
{
    size_t length = parser->count - start, copies = most == SIZE_MAX ? least + 1 : most;
    struct regex_step *piece =
        memcpy(memory_new(length * sizeof(*piece)), &parser->steps[start], length * sizeof(*piece));

    parser->count = start;
    for (size_t copy = 0; copy < copies && !parser->problem; copy++) {
        bool loops = copy == least && most == SIZE_MAX;
        if (copy >= least)
            emit(parser,
                 (struct regex_step){.operation = FORK, .jump = (int16_t)(length + 1 + loops)});
        for (size_t i = 0; i < length; i++)
            emit(parser, piece[i]);
        if (loops)
            emit(parser,
                 (struct regex_step){.operation = JUMP, .jump = (int16_t)(-1 - (int)length)});
    }
    free(piece);
}

static void read_interval(struct regex_parser *parser, size_t start)
{
    struct span inner, first;
    uint64_t least = 0, most = SIZE_MAX;
    bool is_closed = span_cut(&parser->rest, '}', &inner);
    bool is_range = span_cut(&inner, ',', &first);

    if (!is_closed ||
        ((first.length || !is_range) && !span_to_number(first, REGEX_MAX_STEPS, &least)) ||
        (inner.length && !span_to_number(inner, REGEX_MAX_STEPS, &most)) || most < least)
        fail(parser, "it has a bad {repetition}");
    else
        repeat(parser, start, least, is_range ? most : least);
}

static void read_repetitions(struct regex_parser *parser, size_t start)
{
    for (;;) {
        if (take(parser, "*"))
            repeat(parser, start, 0, SIZE_MAX);
        else if (take(parser, "+"))
            repeat(parser, start, 1, SIZE_MAX);
        else if (take(parser, "?"))
            repeat(parser, start, 0, 1);
        else if (take(parser, "{"))
            read_interval(parser, start);
        else
            return;
    }
}

static void read_atom(struct regex_parser *parser)
{
    uint8_t byte = take_byte(parser, NULL);

    if (byte == '[')
        read_bracket(parser);
    else if (byte == '\\')
        read_escape(parser);
    else if (byte == '.')
        emit_set(parser, &(struct set){0}, true);
    else if (byte == '^' || byte == '$')
        emit(parser, (struct regex_step){.operation = ASSERT, .value = byte});
    else if (byte && strchr("*+?{", byte))
        fail(parser, "a repetition has nothing to repeat");
    else
        emit_byte(parser, byte);
}

/* An open parenthesis, or the whole expression. */
struct group {
    size_t start;
    size_t jump; /* 1 + the index of the JUMP that ends the last alternative; or 0 */
};

static void end_alternative(struct regex_parser *parser, const struct group *group)
{
    if (group->jump && !parser->problem)
        parser->steps[group->jump - 1].jump = (int16_t)(parser->count - group->jump + 1);
}

static void begin_alternative(struct regex_parser *parser, struct group *group)
{
    end_alternative(parser, group);
    insert(parser, group->start,
           (struct regex_step){.operation = FORK,
                               .jump = (int16_t)(parser->count - group->start + 2)});
    emit(parser, (struct regex_step){.operation = JUMP});
    group->jump = parser->count;
}

static void read_expression(struct regex_parser *parser)
{
    struct group groups[REGEX_MAX_DEPTH + 1] = {0}, *group = groups;

    while (parser->rest.length) {
        size_t start = parser->count;
        if (take(parser, "|")) {
            begin_alternative(parser, group);
        } else if (take(parser, "(")) {
            if (group == groups + REGEX_MAX_DEPTH)
                fail(parser, "it is nested too deeply");
            else
                *++group = (struct group){.start = start};
        } else if (group > groups && take(parser, ")")) {
            end_alternative(parser, group);
            read_repetitions(parser, group->start);
            group--;
        } else {
            read_atom(parser);
            if (!parser->problem && parser->steps[start].operation != ASSERT)
                read_repetitions(parser, start);
        }
    }
    if (group > groups)
        fail(parser, "a ( is not closed");
    end_alternative(parser, group);
}

const char *regex_compile(struct span pattern, bool ignore_case, struct arena *arena,
                          struct regex *regex)
{
    struct regex_parser parser = {
        .rest = pattern,
        .ignore_case = ignore_case,
        .arena = arena,
        .steps = memory_resize(NULL, REGEX_MAX_STEPS, sizeof(struct regex_step))};

    read_expression(&parser);
    *regex = (struct regex){
        .steps = (void *)arena_copy(arena, parser.steps, parser.count * sizeof(struct regex_step)),
        .count = parser.count};
    free(parser.steps);
    return parser.problem;
}

/* The NFA states (steps) that are live at one position in the text. */
struct threads {
    uint16_t steps[REGEX_MAX_STEPS + 1];
    bool has[REGEX_MAX_STEPS + 1];
    size_t count;
};

static void add_thread(struct threads *threads, size_t step)
{
    if (!threads->has[step])
        threads->steps[threads->count++] = (uint16_t)step;
    threads->has[step] = true;
}

static bool holds(uint8_t assertion, struct span text, size_t place)
{
    bool after_word = place && is_word((uint8_t)text.data[place - 1]);
    bool before_word = place < text.length && is_word((uint8_t)text.data[place]);

    switch (assertion) {
    case '^':
        return !place;
    case '$':
        return place == text.length;
    case '<':
        return !after_word && before_word;
    case '>':
        return after_word && !before_word;
    default:
        return (after_word != before_word) == (assertion == 'b');
    }
}

/*
 * Adds to `now` the steps reached without consuming a byte, and to `next` those reached with one.
 */
static void advance(const struct regex *regex, struct span text, size_t place, struct threads *now,
                    struct threads *next)
{
    int byte = place < text.length ? (uint8_t)text.data[place] : -1;

    for (size_t i = 0; i < now->count && now->steps[i] < regex->count; i++) {
        size_t at = now->steps[i];
        const struct regex_step *step = &regex->steps[at];
        if (step->operation == FORK || step->operation == JUMP)
            add_thread(now, at + (size_t)step->jump);
        if (step->operation == FORK ||
            (step->operation == ASSERT && holds(step->value, text, place)))
            add_thread(now, at + 1);
        if ((step->operation == BYTE && (byte == step->value || byte == step->other)) ||
            (step->operation == SET && byte >= 0 && set_has(step->set, byte)))
            add_thread(next, at + 1);
    }
}

bool regex_finds(const struct regex *regex, struct span text)
{
    bool is_anchored =
        regex->count && regex->steps[0].operation == ASSERT && regex->steps[0].value == '^';
    struct threads both[2];

    for (size_t i = 0; i < 2; i++) {
        memset(both[i].has, 0, regex->count + 1);
        both[i].count = 0;
    }
    for (size_t place = 0; place <= text.length; place++) {
        struct threads *now = &both[place % 2];
        if (place && is_anchored && !now->count)
            break;
        add_thread(now, 0);
        advance(regex, text, place, now, &both[1 - place % 2]);
        if (now->has[regex->count])
            return true;
        while (now->count)
            now->has[now->steps[--now->count]] = false;
    }
    return false;
}
