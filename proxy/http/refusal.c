#include "proxy/http/refusal.h"

#include "base/json.h"
#include "proxy/http/write.h"

static bool accepts_json(const struct head *head)
{
    for (size_t i = 0; head && i < head->fields.count; i++)
        if (span_is_nocase(head->fields.items[i].name, "accept") &&
            span_contains_nocase(head->fields.items[i].value, "json"))
            return true;
    return false;
}

static const char *denying_rule(const struct request *request)
{
    return request->failure.reason == REASON_DENY_RULE && request->decision.rule
               ? request->decision.rule->source
               : NULL;
}

/* RFC 9457, and `error`, which is what npm shows. */
static void write_json(struct buffer *body, const struct request *request, const char *sentence)
{
    const struct reason_info *info = reason_info(request->failure.reason);
    const char *fix = request->failure.explanation->fix;

    buffer_add_byte(body, '{');
    json_add_text(body, "title", info->meaning);
    json_add_number(body, "status", (uint64_t)request->failure.status);
    json_add_text(body, "detail", sentence);
    json_add_text(body, "error", sentence);
    json_add_text(body, "reason", info->code);
    json_add_text(body, "rule", denying_rule(request));
    json_add_text(body, "fix", fix[0] ? fix : NULL);
    buffer_add_text(body, "}\n");
}

static void write_text(struct buffer *body, const struct request *request, const char *opening)
{
    const struct explanation *explanation = request->failure.explanation;

    buffer_format(body, "%s%s\nreason: %s\nwhy: %s\n", opening, explanation->subject,
                  reason_info(request->failure.reason)->code, explanation->why);
    if (explanation->fix[0])
        buffer_format(body, "fix: %s\n", explanation->fix);
}

static const char *advice_field(const struct request *request)
{
    if (request->failure.status == 407)
        return "Proxy-Authenticate: Basic realm=\"" PROXY_NAME "\"\r\n";
    return request->failure.status == 429 || request->failure.status == 503 ? "Retry-After: 1\r\n"
                                                                            : "";
}

void refusal_write(struct buffer *out, struct request *request, const struct head *head,
                   bool closes)
{
    const struct reason_info *info = reason_info(request->failure.reason);
    const char *opening = request->id ? PROXY_NAME " could not complete " : PROXY_NAME " refused ";
    struct buffer sentence = {0}, body = {0};
    bool json = accepts_json(head);

    buffer_add_text(&sentence, opening);
    explain_in_one_line(request->failure.explanation, &sentence);
    if (json)
        write_json(&body, request, buffer_text(&sentence));
    else
        write_text(&body, request, opening);

    /* Many clients show nothing of a response but its reason phrase. */
    request->status = request->failure.status;
    buffer_format(out,
                  "HTTP/1.1 %d %s\r\n"
                  "Proxy-Status: " PROXY_NAME "; error=%s; details=\"%s\"\r\n"
                  "Cache-Control: no-store\r\n"
                  "Content-Type: %s\r\n"
                  "Content-Length: %zu\r\n"
                  "%s%s\r\n",
                  request->status, buffer_text(&sentence), info->proxy_error, info->code,
                  json ? "application/problem+json" : "text/plain; charset=utf-8",
                  buffer_length(&body), advice_field(request),
                  closes ? "Connection: close\r\n" : "");
    if (!span_is(request->method, "HEAD"))
        buffer_add_span(out, buffer_span(&body));
    buffer_free(&sentence);
    buffer_free(&body);
}
