# As compose.yaml, but with postern's own policies in place of Dify's Squid templates.
services:
  ssrf_proxy:
    image: postern:0.1.0
    entrypoint: [/usr/local/share/postern/dify/serve, ssrf.yaml]
  agent_ssrf_proxy:
    image: postern:0.1.0
    entrypoint: [/usr/local/share/postern/dify/serve, agent.yaml]
