"""Users' tasks: rules, the notation of a plan, its checker, and the adapters onto rules."""
