"""Keep track of runs: `ps`, `wait`, `stop`, detached runs and their output, attempts and `compare`.

`ops/run` starts a command in a trace. This package records it and watches it. Start at `recording`.
"""
