"""An open session: how it is opened, and the life of each of its prompts.

`opening` reads the journal, obtains trust and consent, and builds each part once. `session` then
runs its queue in order, and `prompt` takes one prompt from its `attachments` through the agent's
loop and its `checks` to its `done`. Nothing here knows of the pipe or of other sessions.
"""
