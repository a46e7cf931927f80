"""The user's schemas, checks, rules and tools, and the code that runs them. No model is called."""
