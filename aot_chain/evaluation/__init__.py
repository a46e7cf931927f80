"""Compares methods on the same problems: data sets, runs, metrics and reports.

`runner.compare` is the entry point. It passes through these modules in turn:

    datasets      loads the problems, with `data_files`, `sheets` and `columns` for a user's data
    experiment    says what to run; `output_experiment` does so for a checked output
    runner        runs each method on each problem
    log           stores each finished run in a folder, so that the comparison can be resumed
    report        turns that folder into tables and plots, with no model
"""
