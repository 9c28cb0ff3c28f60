"""The real checkout: reading git, the path rules, scanning, and crash-safe writes."""
