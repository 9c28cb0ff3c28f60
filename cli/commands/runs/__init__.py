"""The commands that mount a trace or run something in it. `supervise` has `ps`, `attach` and `stop`."""
