"""From a message to a `Result`."""
