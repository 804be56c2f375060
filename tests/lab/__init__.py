"""A sealed lab: a host, an "internet" with DNS, origins and canaries, and postern between them."""
