"""The checked loop and the calls that it makes. Nothing here does I/O."""
