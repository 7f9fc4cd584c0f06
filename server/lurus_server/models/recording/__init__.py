"""Records a model's answers to a file, and plays them back in its place.

`recorder` wraps any model and writes what it answers, masked. `replay` is a model that reads such a
file and needs no network.
"""
