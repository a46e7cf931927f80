"""Scripts that measure quality and speed. They are not part of the test suite."""
