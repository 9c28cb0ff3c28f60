"""Turning a layer's writes into checkpoints.

`recorder` decides when, `freeze` takes the snapshot in memory, and `flush` commits it.
"""
