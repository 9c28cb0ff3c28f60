"""Facts about coding agents and test runners, with no store behind them.

`catalog` says what each agent keeps in the home folder, `hook_events` reads their hook payloads, and
`runner_output` reads a test run's result.
"""
