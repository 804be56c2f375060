/*
 * The tokens of a GraphQL document. Beyond the specification, it refuses the text that some server
 * would split into other tokens, since a root field could hide there.
 */
#pragma once

#include "base/span.h"

/* A punctuator's kind is its character, and that of "..." is a dot. */
enum {
    GRAPHQL_END = 0, /* of the text, or because there is a problem */
    GRAPHQL_NAME = 'a',
    GRAPHQL_NUMBER = '0',
    GRAPHQL_STRING = '"',
};

struct graphql_lexer {
    struct span rest;
    char kind; /* of the current token */
    struct span token;
    const char *problem; /* the first one; `token` then starts at its place */
};

/* Reads the first token. */
void graphql_lexer_start(struct graphql_lexer *lexer, struct span text);
void graphql_lexer_next(struct graphql_lexer *lexer);
/* Ends the text at the current token. `problem` is borrowed. */
void graphql_lexer_fail(struct graphql_lexer *lexer, const char *problem);
