"""Drawing results, as HTML and in the terminal."""
