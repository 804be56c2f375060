/*
 * Builds tables through libnftnl, in words close to nft's own. A rule is any number of conditions
 * and statements, ended by an nft_then_ call, and goes into the chain that was declared last.
 */
#pragma once

#include <linux/netfilter/nfnetlink.h>

#include "base/address.h"
#include "netns/netlink.h"

/* Of destination ports, addresses, or both. Each one for IPv6 follows its twin. */
enum nft_set {
    SET_PORTS,
    SET_ENDPOINTS4,
    SET_ENDPOINTS6,
    SET_OWN4,
    SET_OWN6,
    SET_COUNT
};

struct nftables {
    struct netlink netlink;
    const char *table, *chain;
    uint8_t family;
    struct nftnl_rule *rule;
    struct nftnl_set *elements[SET_COUNT];
    size_t element_count;
};

enum nft_table_mode {
    TABLE_NEW,
    TABLE_REPLACING, /* an old one, if there is one, at the same instant */
    TABLE_OWNED,     /* it goes when the socket is closed */
};

struct nft_chain {
    const char *name, *type;
    uint32_t hook;
    int priority;
    uint32_t policy;
    const char **devices; /* in the netdev family; ends with NULL */
};

/* Requests gather in a transaction, which the first of them begins. */
bool nft_open(struct nftables *nft, const char *table, struct error *error);

bool nft_commit(struct nftables *nft, struct error *error);
void nft_close(struct nftables *nft);

void nft_table(struct nftables *nft, uint8_t family, enum nft_table_mode life);
void nft_chain(struct nftables *nft, const struct nft_chain *plan);
void nft_set(struct nftables *nft, enum nft_set set);
/* Adds to the set, or to its twin. It commits when a message is full. */
bool nft_element(struct nftables *nft, enum nft_set set, const struct endpoint *element,
                 struct error *error);

void nft_if_protocol(struct nftables *nft, uint8_t protocol);
void nft_if_source_port(struct nftables *nft, uint16_t port);
void nft_if_destination_port(struct nftables *nft, uint16_t port);
void nft_if_destination(struct nftables *nft, const struct range *range);
void nft_if_in_set(struct nftables *nft, enum nft_set set);
void nft_if_from_loopback(struct nftables *nft);
void nft_if_to_loopback(struct nftables *nft);
void nft_if_arp(struct nftables *nft);
void nft_if_icmp6(struct nftables *nft, uint8_t type);
void nft_if_syn(struct nftables *nft);
void nft_if_reply(struct nftables *nft, bool is_reply);
void nft_if_connection_mark(struct nftables *nft, uint32_t mark);
void nft_if_packet_mark(struct nftables *nft, uint32_t mark);

void nft_mark_connection(struct nftables *nft, uint32_t mark);
void nft_mark_packet(struct nftables *nft, uint32_t mark);

void nft_then_accept(struct nftables *nft);
void nft_then_untrack(struct nftables *nft);
void nft_then_redirect(struct nftables *nft, uint16_t port);
/* `prefix` may be NULL. */
void nft_then_log(struct nftables *nft, uint16_t group, const char *prefix);
void nft_then_reset(struct nftables *nft);
void nft_then_prohibit(struct nftables *nft);

/* The header that every netfilter request begins with. */
void nft_put_header(struct nlmsghdr *request, uint8_t family, uint16_t resource);
