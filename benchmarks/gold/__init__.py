"""Five public sets, each with checks that are blind to its gold answers.

A set is a module with a `Schema`, a `PROMPT`, the `SETTINGS` of `with_checked_output`, its `items`
and a `score`. Prompts, checks and test items were fixed before any tuning.
"""
