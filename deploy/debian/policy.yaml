# yaml-language-server: $schema=/usr/share/postern/policy.schema.json
# The policy of postern.service and postern-sandboxes.service. See postern-policy(5).
allow: []
