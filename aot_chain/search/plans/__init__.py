"""The search of a plan: in numbered steps, or one step a call."""
