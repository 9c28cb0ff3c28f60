"""Every command: the module under `commands/` that defines it, and its line in `--help`."""

SECTIONS = {
    "Work in a trace": {
        "run": ("run", "Run a command in a sandboxed trace"),
        "mount": ("mounts", "Start or reopen a trace as a folder"),
        "unmount": ("mounts", "Remove a trace's folder, and keep the trace"),
        "status": ("review", "List what a trace has changed"),
        "diff": ("review", "Show a change as a patch"),
        "accept": ("accept", "Write a trace's work into the worktree"),
        "discard": ("accept", "Drop a trace, or some of its changes"),
        "checkpoint": ("checkpoints", "Cut a checkpoint now"),
        "annotate": ("checkpoints", "Label a checkpoint"),
        "test": ("testing", "Run tests, and label the state with the result"),
        "list": ("listing", "List traces"),
        "log": ("history", "List checkpoints, or those that changed a file"),
        "show": ("history", "Show a checkpoint, or one of its files"),
        "ls": ("history", "List a checkpoint's files"),
    },
    "Move through history": {
        "restore": ("rewind", "Get a checkpoint back, as a folder or in place"),
        "undo": ("rewind", "Reverse the last operation, or an earlier one"),
        "operations": ("rewind", "List accepts, discards, restores, merges, pulls and undos"),
        "revert": ("rewind", "Take back one checkpoint's change"),
        "apply": ("rewind", "Repeat one checkpoint's change elsewhere"),
        "merge": ("rewind", "Merge traces into another"),
        "pull": ("rewind", "Bring the worktree's changes into a trace"),
        "fork": ("forks", "Start a new trace from any checkpoint"),
        "bisect": ("testing", "Find the checkpoint that broke a command"),
        "export": ("forks", "Write a trace's work as a patch or a git bundle"),
    },
    "Capture and agents": {
        "watch": ("capture", "Record the worktree as it changes, with no mount"),
        "start": ("capture", "Begin a unit of work in the worktree"),
        "finish": ("capture", "End that unit"),
        "install": ("setup", "Plug into an agent, git or your login"),
        "uninstall": ("setup", "Reverse an install"),
        "hook": ("hook", "Record an agent's event; agents run this"),
        "mcp": ("mcp", "Serve traces to an agent over MCP"),
        "completion": ("completion", "Print completion for bash, zsh or fish"),
    },
    "Stories and memory": {
        "story": ("story", "Record why code landed, and ask why it is the way it is"),
        "memory": ("memory", "Keep notes for agents across tasks"),
    },
    "Share": {
        "remote": ("sharing", "Add, list or remove the places that traces sync with"),
        "sync": ("sharing", "Send and receive traces, stories and memory now"),
        "serve": ("serving", "Run the server for a team"),
        "token": ("serving", "Create, list or revoke the server's tokens"),
        "ui": ("ui", "Look at traces, diffs and stories in a browser"),
    },
    "Look after the store": {
        "doctor": ("doctor", "Verify this machine, and say how to fix it"),
        "check": ("upkeep", "Verify the store, or repair it"),
        "stores": ("stores", "List every store, and find the work of a lost repository"),
        "hold": ("upkeep", "Keep a trace from being pruned"),
        "release": ("upkeep", "End a hold"),
        "gc": ("upkeep", "Prune old traces and give their space back"),
        "redact": ("upkeep", "Remove a leaked file from all history"),
    },
}

COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
