"""Five public data sets with known right ("gold") answers, and checks that cannot see them.

Each set is a module with a `Schema`, a `PROMPT`, the `SETTINGS` for `with_checked_output`, and the
functions `items` and `score`. The prompts, checks and test items were fixed before any tuning.
"""
