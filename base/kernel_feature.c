#include "base/kernel_feature.h"

#include <errno.h>

static const char *const ADVICE[] = {
    [KERNEL_NAMESPACES] = "use a kernel with CONFIG_USER_NS, CONFIG_NET_NS and CONFIG_PID_NS",
    [KERNEL_NFNETLINK] = "load the modules: sudo modprobe -a nfnetlink nf_tables",
    [KERNEL_NFNETLINK_LOG] = "load the module: sudo modprobe nfnetlink_log",
    [KERNEL_NF_TABLES] = ("load the modules: sudo modprobe -a nf_tables nft_chain_nat nft_redir "
                          "nft_ct nft_log nft_reject_inet"),
    [KERNEL_SECCOMP] = "use a kernel with CONFIG_SECCOMP_FILTER",
    [KERNEL_VETH] = "load the module, which postern run does not need: sudo modprobe veth",
};

bool kernel_feature_advise(struct error *error, enum kernel_feature feature)
{
    int code = error->code;

    if (code == EINVAL || code == ENOENT || code == ENOSYS || code == EOPNOTSUPP ||
        code == EPROTONOSUPPORT)
        error_append(error, "; %s", ADVICE[feature]);
    return false;
}
