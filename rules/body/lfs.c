/* A request to Git LFS's batch API, whose body says whether it is for downloads or for uploads. */
#include "rules/body/format.h"

static void take(void *state, const struct format_input *input, const struct json_value *value)
{
    (void)state;
    if (value->depth != 1 || !json_keys_may_be_same(value->key, span_of("operation")))
        return;
    struct span operation =
        value->raw.length > BODY_MAX_NAME ? value->raw : json_value_text(value, input->scratch);
    input->reading->applies = span_is(value->key, "operation") &&
                              (span_is(operation, "download") || span_is(operation, "upload"));
    if (input->reading->applies)
        body_reading_add(input->reading, ITEM_LFS_OPERATION, operation, input->arena);
    else
        input->reading->problem = "its Git LFS operation is neither download nor upload";
}

static void end(void *state, const struct format_input *input)
{
    (void)state;
    if (!input->reading->applies)
        input->reading->problem = "it names no Git LFS operation";
}

const struct json_format LFS_FORMAT = {.take = take, .end = end};
