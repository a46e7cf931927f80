"""The checked search loop, and the model calls that it makes. Nothing here does I/O."""
