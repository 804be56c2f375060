#include "netns/probe_escape.h"

/* This must come before the kernel's headers, which then skip the definitions that would clash. */
#include <netinet/in.h>

#include <errno.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "netns/nftables.h"

bool probe_escape_ruleset(struct error *error)
{
    static const uint16_t changes[] = {NFT_MSG_NEWTABLE, NFT_MSG_DELTABLE};
    struct netlink netlink;

    if (!netlink_open(&netlink, NETLINK_NETFILTER, error))
        return false;
    nft_put_header(netlink_add(&netlink, NULL, NFNL_MSG_BATCH_BEGIN, 0), AF_UNSPEC,
                   NFNL_SUBSYS_NFTABLES);
    for (size_t i = 0; i < COUNT(changes); i++) {
        struct nlmsghdr *request =
            netlink_add(&netlink, "add an nftables table", NFNL_SUBSYS_NFTABLES << 8 | changes[i],
                        i ? 0 : NLM_F_CREATE);
        nft_put_header(request, NFPROTO_INET, 0);
        mnl_attr_put_strz(request, NFTA_TABLE_NAME, "postern_probe");
    }
    nft_put_header(netlink_add(&netlink, NULL, NFNL_MSG_BATCH_END, 0), AF_UNSPEC,
                   NFNL_SUBSYS_NFTABLES);
    bool changed = netlink_commit(&netlink, error);
    netlink_close(&netlink);
    return changed;
}

bool probe_escape_namespace(int namespace, struct error *error)
{
    int status = 0;
    pid_t child = fork();

    if (child == 0)
        _exit(setns(namespace, CLONE_NEWNET) == 0 ? 0 : errno);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return error_system(error, "start a process");
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    return !errno || error_system(error, "join another network namespace");
}
