/* HTTP/2 is charged as HTTP/1.1 would be, so that header compression gains a sandbox nothing. */
#include "proxy/filter/quota.h"

#include "proxy/http1/write.h"
#include "proxy/request/exchange.h"

static const struct head *charge_head(struct filter_slot *slot, const struct head *head)
{
    struct request *request = slot->exchange->request;

    return request_charge_overhead(request, write_request_head_size(head, &request->url)) ? head
                                                                                          : NULL;
}

static bool charge_data(struct filter_slot *slot, struct span data)
{
    struct request *request = slot->exchange->request;
    size_t framing_bytes = write_body_size(slot->exchange->head->framing, data.length);

    if (!request_charge_overhead(request, framing_bytes) ||
        !request_charge(request, LIMIT_UPLOAD, data.length))
        return false;
    request->outcome.bytes_up += data.length;
    return true;
}

static bool charge_end(struct filter_slot *slot, const struct fields *trailers)
{
    /* In HTTP/2, a body that has a length can have trailers too. */
    enum framing framing = trailers->count ? FRAMING_CHUNKED : slot->exchange->head->framing;

    return request_charge_overhead(slot->exchange->request, write_body_end_size(framing, trailers));
}

static enum response_event charge_response(struct filter_slot *slot, struct span *data)
{
    struct request *request = slot->exchange->request;
    enum response_event event = exchange_receive_next(slot, data);

    if (event != RESPONSE_DATA)
        return event;
    if (!request_charge(request, LIMIT_DOWNLOAD, data->length))
        return RESPONSE_FAILED;
    request->outcome.bytes_down += data->length;
    return RESPONSE_DATA;
}

const struct filter QUOTA_FILTER = {.send_head = charge_head,
                                    .send = charge_data,
                                    .send_end = charge_end,
                                    .receive = charge_response};
