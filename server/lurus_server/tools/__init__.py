"""The built-in tools.

A tool keeps no state: it describes itself, says what a call would touch, and runs the call with
what that `base.Call` brings. The gate, a floor above, decides whether it may. `catalog.py` lists
the tools by name.

The modules here hold declarations, which the first request needs. Work that is slow to import lies
behind one import in a tool's `run`: in `files/`, `search/`, `editing/` and `web.py`.
"""
