"""Finds and runs every program that the server starts.

`programs` finds them, and knows the folders that commands can write. `environment` says which
variables a child gets. `children` spawns and ends children, and `watchdog` ends them if we die
first. A sandbox is handed in as a function; this package imports only `core`.
"""
