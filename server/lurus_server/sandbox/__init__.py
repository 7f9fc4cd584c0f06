"""Confines commands with the operating system's sandbox, and undoes what that cannot stop.

`profile` says what a session's commands may touch. `kinds` turns a profile into a sandbox:
`landlock`, `seccomp` and `linux` on Linux, `seatbelt` on macOS. Neither can protect a file inside a
writable project, so `protected` watches those: `git_watch` compares `snapshot`s with a shared
`baseline` and takes back what git would run, and `held_hooks` keeps that in force for the session.
`caches` leads build tools to folders that they may write. It imports `process` and `core`, and
never decides what may run.
"""
