"""A store and a database link that fail on demand, and what is tried on them. See docs/faults.md."""
