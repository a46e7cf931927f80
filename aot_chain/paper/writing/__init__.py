"""Creative writing: paragraphs that must end in given sentences."""
