"""The checked loop, its transcript and its ways to resume; Tree of Thoughts."""
