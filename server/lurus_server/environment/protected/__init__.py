"""Watches the files of a project that the sandbox cannot fence off, such as git's hooks.

`files.ProtectedFiles` is the interface. It has a `git_watch` for each git folder, which compares it
with a `shared_snapshot`. `held_hooks` keeps what was undone in force for the session's commands.
"""
