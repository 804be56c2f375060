#include "netns/links.h"

#include <fcntl.h>
#include <linux/if_link.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "base/kernel_feature.h"
#include "base/system.h"
#include "netns/fence.h"
#include "netns/netlink.h"

enum {
    LOWEST_PRIORITY = 1 << 30,
    MAX_DEVICES = 64,
    IDEMPOTENT = NLM_F_CREATE | NLM_F_REPLACE
};

static void put_link(struct nlmsghdr *request, struct ifinfomsg link)
{
    *(struct ifinfomsg *)mnl_nlmsg_put_extra_header(request, sizeof(link)) = link;
}

static void set_link_state(struct netlink *netlink, const char *step, unsigned index, bool up)
{
    put_link(netlink_add(netlink, step, RTM_NEWLINK, 0),
             (struct ifinfomsg){
                 .ifi_index = (int)index, .ifi_flags = up ? IFF_UP : 0, .ifi_change = IFF_UP});
}

static void add_address(struct netlink *netlink, unsigned index, const struct address *address,
                        uint8_t bits)
{
    struct nlmsghdr *request = netlink_add(netlink, "add an address", RTM_NEWADDR, IDEMPOTENT);

    *(struct ifaddrmsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct ifaddrmsg)) =
        (struct ifaddrmsg){.ifa_family = address->family,
                           .ifa_prefixlen = bits,
                           .ifa_flags = address->family == AF_INET6 ? IFA_F_NODAD : 0,
                           .ifa_scope = index == LOOPBACK_INDEX ? RT_SCOPE_HOST : RT_SCOPE_UNIVERSE,
                           .ifa_index = index};
    mnl_attr_put(request, IFA_LOCAL, address_size(address), address->bytes);
}

static struct nlmsghdr *add_default_route(struct netlink *netlink, uint8_t family, uint8_t scope,
                                          uint8_t type)
{
    struct nlmsghdr *request =
        netlink_add(netlink, "add a default route", RTM_NEWROUTE, IDEMPOTENT);

    *(struct rtmsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct rtmsg)) =
        (struct rtmsg){.rtm_family = family,
                       .rtm_table = RT_TABLE_MAIN,
                       .rtm_protocol = RTPROT_STATIC,
                       .rtm_scope = scope,
                       .rtm_type = type};
    return request;
}

/* Without a route, connect() fails before the fence can capture or log it. */
static void route_to_loopback(struct netlink *netlink, uint8_t family)
{
    struct address source = address_loopback(family);
    /* IPv6 turns a unicast route through loopback into an unreachable one. */
    struct nlmsghdr *request = add_default_route(netlink, family, RT_SCOPE_LINK,
                                                 family == AF_INET ? RTN_UNICAST : RTN_LOCAL);

    mnl_attr_put_u32(request, RTA_OIF, LOOPBACK_INDEX);
    mnl_attr_put_u32(request, RTA_PRIORITY, LOWEST_PRIORITY);
    if (family == AF_INET)
        mnl_attr_put(request, RTA_PREFSRC, address_size(&source), source.bytes);
}

static bool commit_and_close(struct netlink *netlink, struct error *error)
{
    bool done = !netlink->count || netlink_commit(netlink, error);

    netlink_close(netlink);
    return done;
}

bool links_route_inward(bool *has_ipv6, struct error *error)
{
    struct netlink netlink;

    if (!netlink_open(&netlink, NETLINK_ROUTE, error))
        return false;
    set_link_state(&netlink, "bring up loopback", LOOPBACK_INDEX, true);
    /* With only 127.0.0.1, glibc's AI_ADDRCONFIG concludes that there is no IPv4. */
    add_address(&netlink, LOOPBACK_INDEX,
                &(struct address){.family = AF_INET, .bytes = {127, 0, 0, 2}}, 8);
    route_to_loopback(&netlink, AF_INET);
    bool done = netlink_commit(&netlink, error);
    *has_ipv6 = done && address_can_use_ipv6();
    if (*has_ipv6)
        route_to_loopback(&netlink, AF_INET6);
    return commit_and_close(&netlink, error) && done;
}

/*
 * Turns off IPv6 address generation first. With a link-local address, the kernel would send packets
 * of its own on the link, and the fence would log them.
 */
static void configure_device(struct netlink *netlink, const char *device,
                             const struct address *address)
{
    unsigned index = if_nametoindex(device);
    struct nlmsghdr *request = netlink_add(netlink, "turn off IPv6", RTM_NEWLINK, 0);
    struct error ignored; /* the kernel may have no IPv6 */

    put_link(request, (struct ifinfomsg){.ifi_index = (int)index});
    struct nlattr *families = mnl_attr_nest_start(request, IFLA_AF_SPEC);
    struct nlattr *ipv6 = mnl_attr_nest_start(request, AF_INET6);
    mnl_attr_put_u8(request, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
    mnl_attr_nest_end(request, ipv6);
    mnl_attr_nest_end(request, families);
    netlink_commit(netlink, &ignored);

    add_address(netlink, index, address, LINK_RANGE.bits);
    set_link_state(netlink, "bring up the link", index, true);
}

bool links_add_tap(uid_t owner, struct error *error)
{
    struct ifreq request = {.ifr_name = LINK_TAP, .ifr_flags = IFF_TAP | IFF_NO_PI};
    int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    bool made = fd >= 0 && ioctl(fd, TUNSETIFF, &request) == 0 &&
                ioctl(fd, TUNSETOWNER, (unsigned long)owner) == 0 &&
                ioctl(fd, TUNSETPERSIST, 1) == 0;
    struct netlink netlink;

    system_close(&fd);
    if (!made)
        return error_system(error, "make a tap device with /dev/net/tun");
    if (!netlink_open(&netlink, NETLINK_ROUTE, error))
        return false;
    configure_device(&netlink, LINK_TAP, &LINK_GATEWAY);
    return commit_and_close(&netlink, error);
}

bool links_add_veth(int guest_namespace, struct error *error)
{
    struct netlink netlink;

    if (!netlink_open(&netlink, NETLINK_ROUTE, error))
        return false;
    struct nlmsghdr *request =
        netlink_add(&netlink, "make a veth pair", RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL);
    put_link(request, (struct ifinfomsg){0});
    mnl_attr_put_strz(request, IFLA_IFNAME, LINK_OUR_DEVICE);
    struct nlattr *info = mnl_attr_nest_start(request, IFLA_LINKINFO);
    mnl_attr_put_strz(request, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(request, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(request, VETH_INFO_PEER);
    put_link(request, (struct ifinfomsg){0});
    mnl_attr_put_strz(request, IFLA_IFNAME, LINK_GUEST_DEVICE);
    mnl_attr_put_u32(request, IFLA_NET_NS_FD, (uint32_t)guest_namespace);
    mnl_attr_nest_end(request, peer);
    mnl_attr_nest_end(request, data);
    mnl_attr_nest_end(request, info);

    bool made = netlink_commit(&netlink, error) || kernel_feature_advise(error, KERNEL_VETH);
    if (made)
        configure_device(&netlink, LINK_OUR_DEVICE, &LINK_GATEWAY);
    return commit_and_close(&netlink, error) && made;
}

bool links_set_up_guest(struct error *error)
{
    struct netlink netlink;

    if (!netlink_open(&netlink, NETLINK_ROUTE, error))
        return false;
    configure_device(&netlink, LINK_GUEST_DEVICE, &LINK_GUEST);
    set_link_state(&netlink, "bring up loopback", LOOPBACK_INDEX, true);
    mnl_attr_put(add_default_route(&netlink, AF_INET, RT_SCOPE_UNIVERSE, RTN_UNICAST), RTA_GATEWAY,
                 address_size(&LINK_GATEWAY), LINK_GATEWAY.bytes);
    return commit_and_close(&netlink, error);
}

bool links_add_address(const char *device, const struct address *address, uint8_t bits,
                       struct error *error)
{
    unsigned index = if_nametoindex(device);
    struct netlink netlink;

    if (!netlink_open(&netlink, NETLINK_ROUTE, error))
        return false;
    set_link_state(&netlink, "bring up a device", index, true);
    add_address(&netlink, index, address, bits);
    return commit_and_close(&netlink, error);
}

static int parse_gateway(const struct nlattr *attribute, void *context)
{
    size_t size = mnl_attr_get_payload_len(attribute);
    const char *bytes = mnl_attr_get_payload(attribute);
    uint16_t type = mnl_attr_get_type(attribute);
    /* RTA_VIA is for a gateway of the other family. */
    size_t skipped = type == RTA_VIA ? sizeof(struct rtvia) : 0;

    if (type == RTA_GATEWAY || type == RTA_VIA)
        *(struct address *)context = address_from_bytes(
            size - skipped == sizeof(struct in_addr) ? AF_INET : AF_INET6, bytes + skipped);
    return MNL_CB_OK;
}

bool links_find_gateway(const struct address *destination, struct address *gateway,
                        struct error *error)
{
    struct netlink netlink;

    *gateway = (struct address){0};
    if (!netlink_open(&netlink, NETLINK_ROUTE, error))
        return false;
    struct nlmsghdr *message = netlink_add(&netlink, NULL, RTM_GETROUTE, 0);
    *(struct rtmsg *)mnl_nlmsg_put_extra_header(message, sizeof(struct rtmsg)) = (struct rtmsg){
        .rtm_family = destination->family, .rtm_dst_len = (uint8_t)(8 * address_size(destination))};
    mnl_attr_put(message, RTA_DST, address_size(destination), destination->bytes);
    bool answered = (send(netlink.fd, message, message->nlmsg_len, 0) > 0 &&
                     recv(netlink.fd, message, NETLINK_MAX_BYTES, MSG_DONTWAIT) > 0) ||
                    error_system(error, "look up a route");
    if (answered && message->nlmsg_type == RTM_NEWROUTE)
        mnl_attr_parse(message, sizeof(struct rtmsg), parse_gateway, gateway);
    netlink_close(&netlink);
    return answered;
}

const char **links_list(struct arena *arena, struct error *error)
{
    const char **names = arena_new(arena, (MAX_DEVICES + 1) * sizeof(*names));
    struct if_nameindex *list = if_nameindex();
    size_t count = 0;

    if (!list) {
        error_system(error, "list the namespace's devices");
        return NULL;
    }
    for (const struct if_nameindex *item = list; item->if_index && count <= MAX_DEVICES; item++)
        if (item->if_index != LOOPBACK_INDEX)
            names[count++] = arena_text(arena, item->if_name);
    if_freenameindex(list);
    if (count > MAX_DEVICES)
        error_set(error, "the namespace has over %d devices", MAX_DEVICES);
    return count > MAX_DEVICES ? NULL : names;
}

bool links_take_down(const char **devices, struct error *error)
{
    struct netlink netlink;

    if (!netlink_open(&netlink, NETLINK_ROUTE, error))
        return false;
    for (; *devices; devices++)
        set_link_state(&netlink, "take a device down", if_nametoindex(*devices), false);
    return commit_and_close(&netlink, error);
}
