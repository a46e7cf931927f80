"""A document's list that is a plan. It brings in the whole search, so it is imported on demand."""
