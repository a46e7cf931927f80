"""The search of a JSON document: reading it, showing it as it grows, and mending it."""
