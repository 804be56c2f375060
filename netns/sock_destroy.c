#include "netns/sock_destroy.h"

#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include "netns/netlink.h"

struct destroy_request {
    const struct local_addresses *own;
    struct netlink netlink;
};

static void put_request(struct nlmsghdr *message, uint8_t family, struct inet_diag_sockid id)
{
    *(struct inet_diag_req_v2 *)mnl_nlmsg_put_extra_header(
        message, sizeof(struct inet_diag_req_v2)) = (struct inet_diag_req_v2){
        .sdiag_family = family,
        .sdiag_protocol = IPPROTO_TCP,
        .idiag_states = ~(1U << TCP_LISTEN | 1U << TCP_TIME_WAIT | 1U << TCP_CLOSE),
        .id = id};
}

static int on_socket(const struct nlmsghdr *message, void *context)
{
    struct destroy_request *destroy_request = context;
    const struct inet_diag_msg *found = mnl_nlmsg_get_payload(message);
    const uint32_t *words = found->id.idiag_dst;
    bool is_v4_mapped =
        found->idiag_family == AF_INET6 && !words[0] && !words[1] && words[2] == htonl(0xffff);
    struct address peer = is_v4_mapped ? address_from_bytes(AF_INET, &words[3])
                                       : address_from_bytes(found->idiag_family, words);
    struct error ignored;

    if (!local_addresses_contain(destroy_request->own, &peer)) {
        put_request(netlink_add(&destroy_request->netlink, "end a connection", SOCK_DESTROY, 0),
                    found->idiag_family, found->id);
        netlink_commit(&destroy_request->netlink, &ignored);
    }
    return MNL_CB_OK;
}

static void destroy_family(struct destroy_request *destroy_request, uint8_t family)
{
    struct netlink list;
    struct error ignored;

    if (!netlink_open(&list, NETLINK_SOCK_DIAG, &ignored))
        return;
    put_request(netlink_add(&list, NULL, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP), family,
                (struct inet_diag_sockid){0});
    for (bool more = netlink_commit(&list, &ignored); more;) {
        ssize_t length = recv(list.fd, list.buffer, NETLINK_MAX_BYTES, MSG_DONTWAIT);
        more = length > 0 && mnl_cb_run(list.buffer, (size_t)length, 0, 0, on_socket,
                                        destroy_request) == MNL_CB_OK;
    }
    netlink_close(&list);
}

void sock_destroy_outbound(const struct local_addresses *own)
{
    struct destroy_request destroy_request = {.own = own};
    struct error ignored;

    if (!netlink_open(&destroy_request.netlink, NETLINK_SOCK_DIAG, &ignored))
        return;
    destroy_family(&destroy_request, AF_INET);
    destroy_family(&destroy_request, AF_INET6);
    netlink_close(&destroy_request.netlink);
}
