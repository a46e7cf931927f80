"""The built-in tasks from the Algorithm of Thoughts paper.

Each task has one module or package, which defines its problem, its notation and its checker.
"""
