#include "netns/fence.h"

#include <errno.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <string.h>

#include "netns/nftables.h"

enum {
    PRIORITY_BEFORE_CONNTRACK = -300,
    PRIORITY_NAT = -190,
    PRIORITY_FILTER = 0,
    DNS_PORT = 53,
    REPORTED_BYTES = 80,
    REPORT_QUEUE_BYTES = 4 * 1024 * 1024,
};

static const struct range LOOPBACK[] = {{{AF_INET, {127}}, 8}, {{AF_INET6, {[15] = 1}}, 128}};
static const uint8_t TRANSPORTS[] = {IPPROTO_UDP, IPPROTO_TCP};

/*
 * Traffic among the sandbox's own programs costs no conntrack entries. What is redirected, and the
 * listeners' replies, must be tracked.
 */
static void add_untracking(struct nftables *nft)
{
    static const uint16_t listeners[] = {FENCE_DNS_PORT, FENCE_CAPTURE_PORT};

    nft_chain(nft, "untrack", "filter", PRIORITY_BEFORE_CONNTRACK, NF_ACCEPT);
    nft_if_destination_port(nft, DNS_PORT);
    nft_then_accept(nft);
    for (size_t i = 0; i < 2; i++) {
        nft_if_source_port(nft, listeners[i]);
        nft_then_accept(nft);
    }
    for (size_t i = 0; i < 2; i++) {
        nft_if_destination(nft, &LOOPBACK[i]);
        nft_then_untrack(nft);
    }
}

static void add_diversion(struct nftables *nft, const struct fence *fence)
{
    nft_set(nft, SET_PORTS);
    nft_set(nft, SET_ENDPOINTS4);
    nft_set(nft, SET_ENDPOINTS6);
    nft_chain(nft, "divert", "nat", PRIORITY_NAT, NF_ACCEPT);
    for (size_t i = 0; i < 2; i++) {
        nft_if_protocol(nft, TRANSPORTS[i]);
        nft_if_destination_port(nft, DNS_PORT);
        nft_then_redirect(nft, FENCE_DNS_PORT);
    }
    nft_if_destination(nft, &fence->pool);
    nft_if_protocol(nft, IPPROTO_TCP);
    if (!fence->every_port)
        nft_if_in_set(nft, SET_PORTS);
    nft_then_redirect(nft, FENCE_CAPTURE_PORT);
    for (enum nft_set set = SET_ENDPOINTS4; set <= SET_ENDPOINTS6; set++) {
        nft_if_protocol(nft, IPPROTO_TCP);
        nft_if_in_set(nft, set);
        nft_then_redirect(nft, FENCE_CAPTURE_PORT);
    }
}

/* What was redirected is bound for loopback by now. */
static void add_barrier(struct nftables *nft)
{
    nft_chain(nft, "fence", "filter", PRIORITY_FILTER, NF_DROP);
    for (size_t i = 0; i < 2; i++) {
        nft_if_destination(nft, &LOOPBACK[i]);
        nft_then_accept(nft);
    }
    nft_then_log(nft, FENCE_LOG_GROUP);
    nft_if_protocol(nft, IPPROTO_TCP);
    nft_then_reset(nft);
    nft_then_prohibit(nft);
}

static bool fill_sets(struct nftables *nft, const struct fence *fence, struct error *error)
{
    for (size_t i = 0; i < fence->port_count; i++)
        if (!nft_element(nft, &(struct endpoint){.port = fence->ports[i]}, error))
            return false;
    for (size_t i = 0; i < fence->endpoint_count; i++)
        if (!nft_element(nft, &fence->endpoints[i], error))
            return false;
    return true;
}

bool fence_raise(const struct fence *fence, struct error *error)
{
    struct nftables nft;

    if (!nft_open(&nft, "postern", error))
        return false;
    add_untracking(&nft);
    add_diversion(&nft, fence);
    add_barrier(&nft);
    bool raised = fill_sets(&nft, fence, error) && nft_commit(&nft, error);
    nft_close(&nft);
    if (!raised && (error->code == ENOENT || error->code == EOPNOTSUPP))
        error_append(error, "; the kernel needs nf_tables with nft_chain_nat, nft_redir, nft_ct, "
                            "nft_log and nft_reject_inet");
    return raised;
}

int fence_open_reports(struct error *error)
{
    struct nfulnl_msg_config_cmd command = {NFULNL_CFG_CMD_BIND};
    struct nfulnl_msg_config_mode mode = {htonl(REPORTED_BYTES), NFULNL_COPY_PACKET};
    struct netlink netlink;
    int fd = -1;

    if (!netlink_open(&netlink, NETLINK_NETFILTER, error))
        return -1;
    struct nlmsghdr *request = netlink_add(&netlink, "listen for rejected packets (nfnetlink_log)",
                                           NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0);
    nft_put_header(request, AF_UNSPEC, FENCE_LOG_GROUP);
    mnl_attr_put(request, NFULA_CFG_CMD, sizeof(command), &command);
    mnl_attr_put(request, NFULA_CFG_MODE, sizeof(mode), &mode);
    mnl_attr_put_u32(request, NFULA_CFG_QTHRESH, htonl(1)); /* or reports wait for a second */
    setsockopt(netlink.fd, SOL_SOCKET, SO_RCVBUF, &(int){REPORT_QUEUE_BYTES}, sizeof(int));
    if (netlink_commit(&netlink, error)) {
        fd = netlink.fd;
        netlink.fd = -1;
    }
    netlink_close(&netlink);
    return fd;
}
