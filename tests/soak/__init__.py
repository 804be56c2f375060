"""A bounded soak of `postern serve` under faults. docs/soak.md has the method."""
