# Dify's agent_ssrf_proxy: any public host, and one folder each of Dify's API and agent backend.
allow:
  - {host: "http://*", ports: [21, 70, 80, 210, 280, 443, 488, 591, 777, 1025-65535]}
  - https://*
  - host: http://api
    ports: [80, 1025-65535]
    paths: [/files/*/**]
    allow_private: true
  - host: http://agent_backend
    ports: [80, 1025-65535]
    paths: [/agent-stub/*/**]
    allow_private: true
