"""The `aot-chain` command line.

Each command imports its slow dependencies inside its function, so that `--help` starts quickly.
"""
