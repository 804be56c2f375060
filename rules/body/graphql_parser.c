/*
 * A recursive descent over the grammar of October 2021. After a problem the lexer gives only
 * GRAPHQL_END, at which every loop stops, so the functions need not return errors.
 */
#include "rules/body/graphql_parser.h"

#include <stdlib.h>

#include "rules/body/graphql_lexer.h"

enum {
    FEW_SELECTIONS = 16
};

/* A field at the top of a definition, or a fragment spread at any depth. */
struct selection {
    struct span name;
    bool is_spread, is_at_top;
    struct definition *fragment; /* that a spread names, once that has been looked up */
};

/* An operation or a fragment. */
struct definition {
    struct span name;    /* of a fragment */
    enum item_kind kind; /* of an operation */
    size_t first, end;   /* its range in the parser's `selections` */
    bool is_being_checked, is_checked;
    unsigned reported_kinds; /* a bit for each kind of operation that has had its fields */
};

struct graphql_parser {
    struct graphql_lexer lexer;
    size_t depth, spread_count;
    struct selection *selections; /* not in the arena, which would keep each smaller copy */
    size_t selection_count, selection_capacity;
    struct arena arena;
    struct definition *operations, *fragments;
    size_t operation_count, fragment_count;
    graphql_field_fn *found;
    void *context;
};

static const char SYNTAX_ERROR[] = "a syntax error";

static bool is_at(const struct graphql_parser *parser, char kind)
{
    return parser->lexer.kind == kind;
}

static bool take(struct graphql_parser *parser, char kind)
{
    if (!is_at(parser, kind))
        return false;
    graphql_lexer_next(&parser->lexer);
    return true;
}

static bool take_keyword(struct graphql_parser *parser, const char *word)
{
    return span_is(parser->lexer.token, word) && take(parser, GRAPHQL_NAME);
}

static struct span expect(struct graphql_parser *parser, char kind)
{
    struct span token = parser->lexer.token;

    if (!take(parser, kind))
        graphql_lexer_fail(&parser->lexer, SYNTAX_ERROR);
    return token;
}

/* Takes an opening bracket of this kind, if there is one. */
static bool enter(struct graphql_parser *parser, char kind)
{
    if (is_at(parser, kind) && ++parser->depth > GRAPHQL_MAX_DEPTH)
        graphql_lexer_fail(&parser->lexer, "more than 128 levels of nesting");
    return take(parser, kind);
}

/* Takes a closing bracket of this kind, if there is one. Also returns true after a problem. */
static bool leave(struct graphql_parser *parser, char kind)
{
    if (!is_at(parser, kind) && !is_at(parser, GRAPHQL_END))
        return false;
    expect(parser, kind);
    parser->depth--;
    return true;
}

/* To a server without block strings, ["""a" "b"""] is a list of four strings. */
static void check_list_item(struct graphql_parser *parser)
{
    struct span text = parser->lexer.token;

    if (is_at(parser, GRAPHQL_STRING) && span_take(&text, "\"\"\"") &&
        span_find(text, "\"") + strlen("\"\"\"") < text.length)
        graphql_lexer_fail(&parser->lexer, "a list with a block string that contains a quote");
}

/* NOLINTNEXTLINE(misc-no-recursion): up to GRAPHQL_MAX_DEPTH */
static void parse_value(struct graphql_parser *parser, bool is_constant)
{
    if (enter(parser, '[')) {
        while (!leave(parser, ']')) {
            check_list_item(parser);
            parse_value(parser, is_constant);
        }
    } else if (enter(parser, '{')) {
        while (!leave(parser, '}')) {
            expect(parser, GRAPHQL_NAME);
            expect(parser, ':');
            parse_value(parser, is_constant);
        }
    } else if (!take(parser, GRAPHQL_NUMBER) && !take(parser, GRAPHQL_STRING)) {
        if (!is_constant)
            take(parser, '$');
        expect(parser, GRAPHQL_NAME);
    }
}

static void parse_arguments(struct graphql_parser *parser, bool is_constant)
{
    if (!enter(parser, '('))
        return;
    do {
        expect(parser, GRAPHQL_NAME);
        expect(parser, ':');
        parse_value(parser, is_constant);
    } while (!leave(parser, ')'));
}

static void parse_directives(struct graphql_parser *parser, bool is_constant)
{
    while (take(parser, '@')) {
        expect(parser, GRAPHQL_NAME);
        parse_arguments(parser, is_constant);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): up to GRAPHQL_MAX_DEPTH */
static void parse_type(struct graphql_parser *parser)
{
    if (enter(parser, '[')) {
        parse_type(parser);
        if (!leave(parser, ']'))
            graphql_lexer_fail(&parser->lexer, SYNTAX_ERROR);
    } else {
        expect(parser, GRAPHQL_NAME);
    }
    take(parser, '!');
}

static void parse_variables(struct graphql_parser *parser)
{
    if (!enter(parser, '('))
        return;
    do {
        expect(parser, '$');
        expect(parser, GRAPHQL_NAME);
        expect(parser, ':');
        parse_type(parser);
        if (take(parser, '='))
            parse_value(parser, true);
        parse_directives(parser, true);
    } while (!leave(parser, ')'));
}

static void add_selection(struct graphql_parser *parser, struct selection selection)
{
    if (selection.is_spread && ++parser->spread_count > GRAPHQL_MAX_SPREADS)
        graphql_lexer_fail(&parser->lexer, "more than 10,000 fragment spreads");
    if (parser->selection_count == parser->selection_capacity) {
        parser->selection_capacity = 2 * parser->selection_capacity + FEW_SELECTIONS;
        parser->selections =
            memory_resize(parser->selections, parser->selection_capacity, sizeof(selection));
    }
    parser->selections[parser->selection_count++] = selection;
}

static void parse_selection_set(struct graphql_parser *parser, bool is_at_top);

/* NOLINTBEGIN(misc-no-recursion): up to GRAPHQL_MAX_DEPTH */
static void parse_field(struct graphql_parser *parser, bool is_at_top)
{
    struct span name = expect(parser, GRAPHQL_NAME);

    if (take(parser, ':'))
        name = expect(parser, GRAPHQL_NAME);
    if (is_at_top)
        add_selection(parser, (struct selection){.name = name, .is_at_top = true});
    parse_arguments(parser, false);
    parse_directives(parser, false);
    if (is_at(parser, '{'))
        parse_selection_set(parser, false);
}

/* What follows "...": the name of a fragment, or an inline fragment. */
static void parse_spread(struct graphql_parser *parser, bool is_at_top)
{
    bool has_type = take_keyword(parser, "on");
    bool is_named = !has_type && is_at(parser, GRAPHQL_NAME);

    if (has_type)
        expect(parser, GRAPHQL_NAME);
    if (is_named)
        add_selection(parser, (struct selection){.name = expect(parser, GRAPHQL_NAME),
                                                 .is_spread = true,
                                                 .is_at_top = is_at_top});
    parse_directives(parser, false);
    if (!is_named)
        parse_selection_set(parser, is_at_top);
}

static void parse_selection_set(struct graphql_parser *parser, bool is_at_top)
{
    if (!enter(parser, '{')) {
        graphql_lexer_fail(&parser->lexer, SYNTAX_ERROR);
        return;
    }
    do
        (take(parser, '.') ? parse_spread : parse_field)(parser, is_at_top);
    while (!leave(parser, '}'));
}
/* NOLINTEND(misc-no-recursion) */

static void parse_body(struct graphql_parser *parser, struct definition *definition)
{
    parse_directives(parser, false);
    definition->first = parser->selection_count;
    parse_selection_set(parser, true);
    definition->end = parser->selection_count;
}

static void parse_fragment(struct graphql_parser *parser)
{
    struct definition *fragment =
        ARENA_PUSH(&parser->arena, parser->fragments, parser->fragment_count);

    if (parser->fragment_count > GRAPHQL_MAX_FRAGMENTS)
        graphql_lexer_fail(&parser->lexer, "more than 1,000 fragments");
    fragment->name = expect(parser, GRAPHQL_NAME);
    if (span_is(fragment->name, "on") || !take_keyword(parser, "on"))
        graphql_lexer_fail(&parser->lexer, SYNTAX_ERROR);
    expect(parser, GRAPHQL_NAME);
    parse_body(parser, fragment);
}

static void parse_operation(struct graphql_parser *parser)
{
    struct definition *operation =
        ARENA_PUSH(&parser->arena, parser->operations, parser->operation_count);

    if (parser->operation_count > GRAPHQL_MAX_OPERATIONS)
        graphql_lexer_fail(&parser->lexer, "more than 1,000 operations");
    operation->kind = ITEM_QUERY;
    if (!is_at(parser, '{')) {
        if (take_keyword(parser, "mutation"))
            operation->kind = ITEM_MUTATION;
        else if (take_keyword(parser, "subscription"))
            operation->kind = ITEM_SUBSCRIPTION;
        else if (!take_keyword(parser, "query"))
            graphql_lexer_fail(&parser->lexer, "something other than an operation or a fragment");
        take(parser, GRAPHQL_NAME);
        parse_variables(parser);
    }
    parse_body(parser, operation);
}

static int compare_names(const void *a, const void *b)
{
    struct span first = ((const struct definition *)a)->name;
    struct span second = ((const struct definition *)b)->name;

    if (first.length != second.length)
        return first.length < second.length ? -1 : 1;
    return memcmp(first.data, second.data, first.length);
}

static void fail_at(struct graphql_parser *parser, struct span name, const char *problem)
{
    if (!parser->lexer.problem)
        parser->lexer.token = name;
    graphql_lexer_fail(&parser->lexer, problem);
}

/* Looks up the definition's spreads, and theirs. */
/* NOLINTNEXTLINE(misc-no-recursion): up to GRAPHQL_MAX_FRAGMENTS */
static void check_spreads(struct graphql_parser *parser, struct definition *definition)
{
    if (definition->is_checked)
        return;
    definition->is_being_checked = true;
    for (size_t i = definition->first; i < definition->end && !parser->lexer.problem; i++) {
        struct selection *spread = &parser->selections[i];
        if (!spread->is_spread)
            continue;
        if (parser->fragment_count)
            spread->fragment =
                bsearch(&(struct definition){.name = spread->name}, parser->fragments,
                        parser->fragment_count, sizeof(*parser->fragments), compare_names);
        if (!spread->fragment)
            fail_at(parser, spread->name, "a spread of an unknown fragment");
        else if (spread->fragment->is_being_checked)
            fail_at(parser, spread->name, "a cycle of fragments");
        else
            check_spreads(parser, spread->fragment);
    }
    definition->is_being_checked = false;
    definition->is_checked = true;
}

static void check_fragments(struct graphql_parser *parser)
{
    struct definition *fragments = parser->fragments;

    if (parser->fragment_count)
        qsort(fragments, parser->fragment_count, sizeof(*fragments), compare_names);
    for (size_t i = 1; i < parser->fragment_count; i++)
        if (span_same(fragments[i - 1].name, fragments[i].name))
            fail_at(parser, fragments[i].name, "two fragments with one name");
    for (size_t i = 0; i < parser->fragment_count; i++)
        check_spreads(parser, &fragments[i]);
    for (size_t i = 0; i < parser->operation_count; i++)
        check_spreads(parser, &parser->operations[i]);
}

/* NOLINTNEXTLINE(misc-no-recursion): up to GRAPHQL_MAX_FRAGMENTS */
static void report_fields(const struct graphql_parser *parser, struct definition *definition,
                          enum item_kind kind)
{
    if (definition->reported_kinds & 1U << kind)
        return;
    definition->reported_kinds |= 1U << kind;
    for (size_t i = definition->first; i < definition->end; i++) {
        const struct selection *selection = &parser->selections[i];
        if (!selection->is_spread)
            parser->found(parser->context, kind, selection->name);
        else if (selection->is_at_top)
            report_fields(parser, selection->fragment, kind);
    }
}

static const char *describe_problem(const struct graphql_lexer *lexer, struct span document,
                                    struct arena *arena)
{
    size_t line = 1, column = 1;

    for (const char *c = document.data; c < lexer->token.data; c++) {
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + 1;
    }
    return arena_format(arena, "its GraphQL has %s, at line %zu, column %zu", lexer->problem, line,
                        column);
}

const char *graphql_find_root_fields(struct span document, graphql_field_fn *found, void *context,
                                     struct arena *arena)
{
    struct graphql_parser parser = {.found = found, .context = context};

    if (document.length > GRAPHQL_MAX_DOCUMENT)
        return GRAPHQL_TOO_LARGE;
    graphql_lexer_start(&parser.lexer, document);
    while (!is_at(&parser, GRAPHQL_END))
        (take_keyword(&parser, "fragment") ? parse_fragment : parse_operation)(&parser);
    if (!parser.operation_count)
        graphql_lexer_fail(&parser.lexer, "no operation");
    if (!parser.lexer.problem)
        check_fragments(&parser);
    for (size_t i = 0; i < parser.operation_count && !parser.lexer.problem; i++)
        report_fields(&parser, &parser.operations[i], parser.operations[i].kind);
    free(parser.selections);
    arena_free(&parser.arena);
    return parser.lexer.problem ? describe_problem(&parser.lexer, document, arena) : NULL;
}
