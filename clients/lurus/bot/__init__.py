"""`lurus bot`: answers the events of GitHub, Gitea and Forgejo with replies, commits and reviews.

It takes three steps, which share a folder (`folder.py`), so that no process holds both secrets.

1. `fetch` has the forge's token. It finds the event's `task`, says in a `status` comment that work
   has begun, and writes the bundle: the task and its `thread`.
2. `run` has the model's key. It runs lurus on the bundle, and writes the result and a patch.
3. `publish` has the token again, and runs no model and none of the project's code. The project's
   code has run beside the folder, so it finds the task anew from the event. From the folder it
   takes only words and a patch, and checks both.

A task has a key, which its comment holds in a hidden line. That is how a step that runs twice
knows what was posted.
"""
