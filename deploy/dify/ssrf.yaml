# Dify's ssrf_proxy: any public host, for clients on private networks.
allow:
  - {host: "http://*", ports: [21, 70, 80, 210, 280, 443, 488, 591, 777, 1025-65535]}
  - https://*
clients:
  - name: dify
    from: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16, 127.0.0.1,
           "fc00::/7", "fe80::/10", "::1"]
