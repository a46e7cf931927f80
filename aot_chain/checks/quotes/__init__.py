"""`quoted_from`, the ready-made check for quotations."""
