#include "proxy/dns/server.h"

#include "base/cursor.h"
#include "proxy/dns/message.h"

enum {
    DATAGRAMS_PER_TURN = 64
};

static void report(struct sandbox *sandbox, const struct dns_query *query, const char *protocol,
                   const struct decision *decision, const struct address *address)
{
    char type[DNS_TYPE_TEXT];
    struct record record = {.event = EVENT_DNS,
                            .host = query->host.name,
                            .protocol = protocol,
                            .type = query->type ? dns_type_name(query->type, type) : NULL,
                            .addresses = address,
                            .address_count = address != NULL};
    struct url url = {.host = query->host};
    struct explanation explanation;

    decision_to_record(decision, &record);
    sandbox_note(sandbox, &record);
    /* Resolvers ask for other types alongside, and expect no answer to most of them. */
    if (record.verdict == VERDICT_DENY && query->type == DNS_TYPE_A) {
        explain(&(struct facts){.url = &url}, decision, &explanation);
        sandbox_notify(sandbox, VERDICT_DENY, &explanation);
    }
}

/*
 * A resolver may try example.com.SEARCH first, and stops at the first answer. So a rule for every
 * host must not give one. A single label before the domain is taken for a real name there.
 */
static bool is_expansion(const struct sandbox *sandbox, const char *name,
                         const struct decision *decision)
{
    struct span text = span_of(name);

    if (decision->answer == ANSWER_DENY || !sandbox->search.count ||
        policy_names_host(sandbox->policy, name))
        return false;
    for (size_t i = 0; i < sandbox->search.count; i++) {
        struct host_pattern below = {HOST_BELOW, sandbox->search.items[i].data};
        if (host_pattern_matches(&below, name) &&
            span_find(text, ".") + 1 + sandbox->search.items[i].length < text.length)
            return true;
    }
    return false;
}

/* Appends nothing if the message deserves no answer. */
static void answer(struct sandbox *sandbox, struct span message, const char *protocol,
                   struct buffer *out)
{
    struct decision decision = {.reason = REASON_BAD_REQUEST,
                                .detail = "it is not a DNS query for a host name"};
    struct dns_query query;
    struct address address;
    bool has_address = false;
    enum dns_code code = dns_parse(message, &query);

    if (code == DNS_OK) {
        struct url url = {.host = query.host};
        decision = engine_decide(sandbox->policy, &(struct facts){.url = &url});
        if (is_expansion(sandbox, url.host.name, &decision))
            decision = (struct decision){.reason = REASON_NO_RULE,
                                         .detail = "it is a name with a search domain appended"};
        code = decision.answer == ANSWER_DENY ? DNS_NO_SUCH_NAME : DNS_OK;
    }
    if (code == DNS_OK && query.type == DNS_TYPE_A) {
        has_address = names_assign(&sandbox->names, &query.host, &address);
        if (!has_address) {
            decision =
                (struct decision){.reason = REASON_LIMIT,
                                  .detail = "the sandbox can get no more synthetic addresses"};
            code = DNS_FAILURE;
        }
    }
    report(sandbox, &query, protocol, &decision, has_address ? &address : NULL);
    if (code != DNS_IGNORE)
        dns_write_answer(out, &query, code, has_address ? &address : NULL);
}

void dns_serve_datagrams(struct sandbox *sandbox, int fd)
{
    struct buffer reply = {0};

    for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
        char message[DNS_MAX_QUERY];
        union socket_address peer;
        socklen_t peer_length = sizeof(peer);
        ssize_t length = recvfrom(fd, message, sizeof(message), 0, &peer.any, &peer_length);
        if (length < 0)
            break;
        buffer_clear(&reply);
        answer(sandbox, (struct span){message, (size_t)length}, "udp", &reply);
        if (buffer_length(&reply))
            sendto(fd, buffer_span(&reply).data, buffer_length(&reply), 0, &peer.any, peer_length);
    }
    buffer_free(&reply);
}

/* Answers the first query in the stream, if it is all there. */
static enum io answer_framed(struct client *client)
{
    struct stream *stream = client->stream;
    struct cursor cursor = {buffer_span(&stream->in)};
    struct span message = cursor_vector(&cursor, 2).rest;
    struct buffer reply = {0};

    if (cursor.failed)
        return stream_fill(stream);
    answer(client->sandbox, message, "tcp", &reply);
    buffer_consume(&stream->in, 2 + message.length);
    if (!buffer_length(&reply))
        return IO_FAILED;
    buffer_add_number(&stream->out, buffer_length(&reply), 2);
    buffer_add_span(&stream->out, buffer_span(&reply));
    buffer_free(&reply);
    client_set_timeout(client, TIMEOUT_REQUEST);
    return IO_OK;
}

static enum step step_server(struct client *client)
{
    enum io state = IO_OK;

    while (state == IO_OK)
        state = stream_has_room(client->stream) ? answer_framed(client) : IO_WAIT;
    if (stream_flush(client->stream) == IO_FAILED || timer_expired(&client->timer))
        return STEP_DONE;
    return state == IO_WAIT ? STEP_WAIT : client_close(client, true);
}

enum step dns_server_enter(struct client *client)
{
    static const struct phase serving = {step_server};

    client_enter(client, &serving, NULL);
    client_set_timeout(client, TIMEOUT_REQUEST);
    return STEP_AGAIN;
}
