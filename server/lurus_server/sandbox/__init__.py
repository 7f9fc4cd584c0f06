"""Confines commands with the operating system's sandbox, and undoes what that cannot stop.

`profile` says what a session's commands may touch. `kinds` turns a profile into a sandbox:
`landlock`, `seccomp` and `linux` on Linux, `seatbelt` on macOS. Neither can protect a file inside a
writable project, so `protected` compares `snapshot`s and puts changes back, asking `git_settings`
which of git's settings matter. It imports `process` and `core`, and never decides what may run.
"""
