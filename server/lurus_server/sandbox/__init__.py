"""Confines commands with the operating system's sandbox. It never decides what may run.

`profile` says what a session's commands may touch, and `kinds` turns a profile into a sandbox:
`landlock` on Linux, `seatbelt` on macOS. `gaps` says what stays open. Neither sandbox can protect a
file inside a writable project, so a `snapshot` lets a change to one be taken back. `caches` leads
build tools to folders that they may write, and `pnpm` wraps the one tool that a variable cannot.

On Linux, `host` finds out which means work. What Landlock lacks, a `seccomp` filter refuses or
hands to a `listener`, for `sockets` and `files` to answer. A session's commands start from the
threads of its `family`, and `linux` makes the system calls.
"""
