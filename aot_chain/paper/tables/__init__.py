"""Dynamic programming by tabulation, checked row by row."""
