"""Squid configurations with the rules and directives that Dify gives its two proxies."""

SHARED = """# Both proxies include this.
acl client_localnet src 0.0.0.1-0.255.255.255 10.0.0.0/8 100.64.0.0/10\t# a comment
acl client_localnet src 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16 fc00::/7 fe80::/10
acl to_private_networks dst 0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16
acl to_private_networks dst 172.16.0.0/12 192.168.0.0/16 224.0.0.0/4 240.0.0.0/4
acl to_private_networks dst ::/128 ::1/128 ::ffff:0:0/96 ::/96 fc00::/7 fe80::/10
acl SSL_ports port 443
acl Safe_ports port 21 70 80 210 280 443 488 591 777 1025-65535
acl CONNECT method CONNECT
tcp_outgoing_address 0.0.0.0
coredump_dir ${COREDUMP_DIR}
refresh_pattern \\/(Index|List)(|\\.gz)$ 0 0% 0 refresh-ims
connect_timeout 30 seconds
request_timeout 2 minutes
read_timeout 2 minutes
client_lifetime 5 minutes
shutdown_lifetime 30 seconds
persistent_request_timeout 30 seconds
pconn_timeout 1 minute
server_idle_pconn_timeout 2 minutes
client_idle_pconn_timeout 2 minutes
dns_timeout 30 seconds
dns_retransmit_interval 5 seconds
max_filedescriptors 65536
client_request_buffer_max_size 100 MB
server_persistent_connections on
client_persistent_connections on
client_db on
quick_abort_min 16 KB
quick_abort_max 16 MB
quick_abort_pct 95
memory_cache_mode disk
cache_mem 256 MB
maximum_object_size_in_memory 512 KB
logformat dify_log %ts.%03tu %6tr %>a %Ss/%03>Hs %<st %rm %ru %[un %Sh/%<a %mt
access_log daemon:${LOGS}/access.log dify_log
logfile_rotate 10
"""

SSRF = """include ${ETC}/shared.conf
acl allowed_domains dstdomain .marketplace.dify.ai
http_port ${HTTP_PORT}
http_access deny !Safe_ports
http_access deny CONNECT !SSL_ports
http_access allow localhost manager
http_access deny manager
include ${ETC}/reverse.conf
include ${ETC}/private.conf
http_access deny to_private_networks
http_access allow allowed_domains
http_access allow client_localnet
http_access allow localhost
http_access deny all
"""

AGENT = """include ${ETC}/shared.conf
acl backend dstdomain agent_backend
acl api dstdomain api
acl stub urlpath_regex -i ^/agent-stub/
acl files urlpath_regex -i ^/files/
http_port ${HTTP_PORT}
http_access deny !Safe_ports
http_access deny CONNECT !SSL_ports
http_access allow backend stub
http_access allow api files
include ${ETC}/private.conf
http_access deny to_private_networks
http_access allow all
"""

REVERSE = """http_port 8194 accel vhost
cache_peer sandbox parent 8080 0 no-query originserver name=dify_sandbox
acl reverse_port localport 8194
http_access allow reverse_port
"""


def allowing(addresses, domains):
    return "".join(f"acl open_{kind} {kind} {values}\n"
                   f"http_access allow client_localnet open_{kind}\n"
                   for kind, values in (("dst", addresses), ("dstdomain", domains)) if values)


def files(directory, main, reverse="", private=""):
    """Returns each file's content by its name, with paths that point into `directory`."""
    values = {"ETC": directory, "LOGS": directory, "COREDUMP_DIR": directory, "HTTP_PORT": 3128}
    texts = {"squid.conf": main, "shared.conf": SHARED, "reverse.conf": reverse,
             "private.conf": private}
    for name, value in values.items():
        texts = {file: text.replace(f"${{{name}}}", str(value)) for file, text in texts.items()}
    return texts
