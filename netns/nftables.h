/*
 * Builds one inet table through libnftnl, in words close to nft's own. A rule is any number of
 * nft_if_ calls, ended by an nft_then_ call, and goes into the chain that was declared last.
 */
#pragma once

#include <linux/netfilter/nfnetlink.h>

#include "base/address.h"
#include "netns/netlink.h"

/* Of destination ports, and of destination addresses with ports. */
enum nft_set {
    SET_PORTS,
    SET_ENDPOINTS4,
    SET_ENDPOINTS6,
    SET_COUNT
};

struct nftables {
    struct netlink netlink;
    const char *table, *chain;
    struct nftnl_rule *rule;
    struct nftnl_set *elements[SET_COUNT];
    size_t element_count;
};

/* Begins a transaction that makes the table. */
bool nft_open(struct nftables *nft, const char *table, struct error *error);
/* Ends the transaction, and begins another. */
bool nft_commit(struct nftables *nft, struct error *error);
void nft_close(struct nftables *nft);

/* A base chain on the output hook. */
void nft_chain(struct nftables *nft, const char *name, const char *type, int priority, int policy);
void nft_set(struct nftables *nft, enum nft_set set);
/* Adds to the set that suits the address's family. It commits when a message is full. */
bool nft_element(struct nftables *nft, const struct endpoint *element, struct error *error);

void nft_if_protocol(struct nftables *nft, uint8_t protocol);
void nft_if_source_port(struct nftables *nft, uint16_t port);
void nft_if_destination_port(struct nftables *nft, uint16_t port);
void nft_if_destination(struct nftables *nft, const struct range *range);
void nft_if_in_set(struct nftables *nft, enum nft_set set);

void nft_then_accept(struct nftables *nft);
void nft_then_untrack(struct nftables *nft);
void nft_then_redirect(struct nftables *nft, uint16_t port);
void nft_then_log(struct nftables *nft, uint16_t group);
void nft_then_reset(struct nftables *nft);
void nft_then_prohibit(struct nftables *nft);

/* The header that every netfilter request begins with. */
void nft_put_header(struct nlmsghdr *request, uint8_t family, uint16_t resource);
