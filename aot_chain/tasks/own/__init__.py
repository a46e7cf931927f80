"""Users' own tasks: plans of numbered steps."""
