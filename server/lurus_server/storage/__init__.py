"""The stored sessions.

Each is a journal: JSON lines (`records`) that one process appends to (`journal`), and that anyone
may read a line at a time (`reader`). `facts` folds the records into what a session has chosen and
learned, and `notes` holds the private part of that. `store` finds, lists, copies and removes
sessions. Nothing here knows what the records mean to a model.
"""
