"""Four plans that an application might need, of 8 to 10 steps each.

Each task's module has `task`, its `check` and `done`, and `draw(rng)`, which makes up a request
that can be solved. `splits` hands out requests, and `blind` guesses at them with no model.

The tasks were fixed before any method was tuned on them. Changing one voids its measured figures.
"""
