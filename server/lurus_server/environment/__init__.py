"""What a session's tools act in: its folders, rules, secrets, shell, network and hooks.

`base.BaseEnvironment` holds what is built when the session opens, and `environment.Environment`
adds the shell and the hooks, which are built on it. Each part is built once. A new folder or rule
changes a value that the parts read when they need it, so none is ever replaced, and none forgets
anything. What must outlast the process is in the journal's `Facts` and notes.
"""
