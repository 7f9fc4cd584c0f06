"""An open session: how it is opened, and the life of each of its prompts.

`opening` obtains trust and consent, loads what was `saved`, and builds the agent's context.
`session.Session` then runs its queue in order, and `prompt.PromptRun` takes one prompt from its
`attachments` through the agent's loop and its `checks` to its `done`. Nothing here knows of the
pipe or of other sessions.
"""
