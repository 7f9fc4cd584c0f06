"""The built-in tools.

A tool keeps no state: it describes itself, says what a call would touch, and runs the call with
what that `base.Call` brings. The gate, a floor above, decides whether it may. Matching, diffs and
globs are plain functions beside the tools that touch the disk.
"""
