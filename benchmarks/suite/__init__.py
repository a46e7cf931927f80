"""Four planning tasks that an application might have, with plans of 8 to 10 steps each.

Each task's module has `task`, its `check` and `done`, and `draw(rng)`, which generates a request
that can be solved. `splits` provides the requests of each split, and `blind` is a control that
guesses plans with no model. `sums`, `courses` and `packing` serve to measure heuristics.

The tasks were fixed before any method was tuned on them. Changing a task invalidates the figures
that were measured on it.
"""
