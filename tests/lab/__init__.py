"""The tests' isolated network: a host that runs postern, and an "internet" with DNS and origins."""
