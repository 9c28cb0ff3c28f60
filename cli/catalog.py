"""Every command: the module under `commands/` that defines it, and its line in `--help`."""

SECTIONS = {
    "Work in a trace": {
        "mount": ("mounts", "Start or reopen a trace as a folder"),
        "unmount": ("mounts", "Remove a trace's folder, and keep the trace"),
        "status": ("review", "List what a trace has changed"),
        "diff": ("review", "Show a change as a patch"),
        "checkpoint": ("checkpoints", "Cut a checkpoint now"),
        "annotate": ("checkpoints", "Label a checkpoint"),
        "list": ("history", "List traces"),
        "log": ("history", "List checkpoints, or those that changed a file"),
        "show": ("history", "Show a checkpoint, or one of its files"),
        "ls": ("history", "List a checkpoint's files"),
    },
    "Move through history": {
        "fork": ("forks", "Start a new trace from any checkpoint"),
        "export": ("forks", "Write a trace's work as a patch or a git bundle"),
    },
    "Capture and agents": {},
    "Stories and memory": {},
    "Share": {},
    "Look after the store": {
        "check": ("upkeep", "Verify the store, or repair it"),
        "hold": ("upkeep", "Keep a trace from being pruned"),
        "release": ("upkeep", "End a hold"),
        "gc": ("upkeep", "Prune old traces and give their space back"),
    },
}

COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
