# Copy this to Dify's docker directory as docker-compose.override.yaml. docs/dify.md explains it.
services:
  ssrf_proxy:
    image: postern:0.1.0
  agent_ssrf_proxy:
    image: postern:0.1.0
