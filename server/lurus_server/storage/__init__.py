"""The stored sessions.

Each is a journal: JSON lines (`records`) that one process appends to (`journal`), and that anyone
may read a line at a time (`reader`). `store` finds, lists, copies and removes them. It touches
only the sessions folder, and does not know what the records mean to a model.
"""
