"""The search for a plan: in free replies of numbered steps, or with one call for each step."""
