"""AoT, its stages and the baselines, as Runnables. No task's name is in a branch."""
