#include "netns/network.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <unistd.h>

#include "base/system.h"
#include "netns/netlink.h"

enum {
    LOOPBACK_INDEX = 1
};

static void bring_up_loopback(struct netlink *netlink)
{
    static const uint8_t second_address[] = {127, 0, 0, 2};
    struct nlmsghdr *request = netlink_add(netlink, "bring up loopback", RTM_NEWLINK, 0);

    *(struct ifinfomsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct ifinfomsg)) =
        (struct ifinfomsg){.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};

    /* With only 127.0.0.1, glibc's AI_ADDRCONFIG concludes that there is no IPv4. */
    request = netlink_add(netlink, "add an address to loopback", RTM_NEWADDR, NLM_F_CREATE);
    *(struct ifaddrmsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct ifaddrmsg)) =
        (struct ifaddrmsg){AF_INET, 8, 0, RT_SCOPE_HOST, LOOPBACK_INDEX};
    mnl_attr_put(request, IFA_LOCAL, sizeof(second_address), second_address);
}

/* Without a route, connect() fails before the fence can capture or log it. */
static void add_default_route(struct netlink *netlink, uint8_t family)
{
    struct address source = address_loopback(family);
    struct nlmsghdr *request =
        netlink_add(netlink, "add a default route", RTM_NEWROUTE, NLM_F_CREATE);

    /* IPv6 turns a unicast route through loopback into an unreachable one. */
    *(struct rtmsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct rtmsg)) =
        (struct rtmsg){.rtm_family = family,
                       .rtm_table = RT_TABLE_MAIN,
                       .rtm_protocol = RTPROT_STATIC,
                       .rtm_scope = RT_SCOPE_LINK,
                       .rtm_type = family == AF_INET ? RTN_UNICAST : RTN_LOCAL};
    mnl_attr_put_u32(request, RTA_OIF, LOOPBACK_INDEX);
    if (family == AF_INET)
        mnl_attr_put(request, RTA_PREFSRC, address_size(&source), source.bytes);
}

static bool has_ipv6(void)
{
    int fd = endpoint_listen(&(struct endpoint){address_loopback(AF_INET6)}, SOCK_DGRAM);
    bool has = fd >= 0;

    system_close(&fd);
    return has;
}

static bool set_up_routing(bool *ipv6, struct error *error)
{
    struct netlink netlink;

    if (!netlink_open(&netlink, NETLINK_ROUTE, error))
        return false;
    bring_up_loopback(&netlink);
    add_default_route(&netlink, AF_INET);
    bool done = netlink_commit(&netlink, error);
    *ipv6 = done && has_ipv6();
    if (*ipv6) {
        add_default_route(&netlink, AF_INET6);
        done = netlink_commit(&netlink, error);
    }
    netlink_close(&netlink);
    return done;
}

/*
 * The command has no capability over this namespace, so without these it could neither serve on
 * port 80 nor ping its own loopback. They are conveniences, and /proc/sys may be read-only.
 */
static void open_up_loopback(void)
{
    char groups[sizeof("4294967295 4294967295")];

    snprintf(groups, sizeof(groups), "%u %u", getgid(), getgid());
    system_write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", 0, span_of("0"));
    system_write_file("/proc/sys/net/ipv4/ping_group_range", 0, span_of(groups));
}

static bool open_listeners(const struct network_plan *plan, int family, struct arena *arena,
                           struct doors *doors, struct error *error)
{
    static const struct door fixed[] = {{DOOR_PROXY, .port = FENCE_PROXY_PORT},
                                        {DOOR_CAPTURE, .port = FENCE_CAPTURE_PORT},
                                        {DOOR_DNS_UDP, .port = FENCE_DNS_PORT},
                                        {DOOR_DNS_TCP, .port = FENCE_DNS_PORT}};

    for (size_t i = 0; i < COUNT(fixed) + plan->host_port_count; i++) {
        struct door door = i < COUNT(fixed) ? fixed[i] : (struct door){DOOR_HOST_PORT};
        if (door.kind == DOOR_HOST_PORT)
            door.port = plan->host_ports[i - COUNT(fixed)];
        door.fd = endpoint_listen(&(struct endpoint){address_loopback(family), door.port},
                                  door.kind == DOOR_DNS_UDP ? SOCK_DGRAM : SOCK_STREAM);
        if (door.fd < 0)
            return error_system(error, "listen on port %u in the sandbox", door.port);
        *ARENA_PUSH(arena, doors->items, doors->count) = door;
    }
    return true;
}

bool network_build(const struct network_plan *plan, struct arena *arena, struct doors *doors,
                   struct error *error)
{
    bool ipv6 = false;

    if (!set_up_routing(&ipv6, error) || !fence_raise(&plan->fence, error))
        return false;
    open_up_loopback();

    int reports = fence_open_reports(error);
    if (reports < 0)
        return false;
    *ARENA_PUSH(arena, doors->items, doors->count) = (struct door){DOOR_PACKETS, reports};
    return open_listeners(plan, AF_INET, arena, doors, error) &&
           (!ipv6 || open_listeners(plan, AF_INET6, arena, doors, error));
}

void doors_close(struct doors *doors)
{
    for (size_t i = 0; i < doors->count; i++)
        system_close(&doors->items[i].fd);
    doors->count = 0;
}
