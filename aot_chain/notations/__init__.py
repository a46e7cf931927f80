"""Parsers for a model's text: JSON, numbered steps, and the thinking that surrounds them."""
