"""From text to values: JSON, numbered steps, and the thinking around them."""
