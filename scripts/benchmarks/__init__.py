"""Each module of `suites` has a docstring and a function `run(bench)`."""
