"""An agent at work: it asks a model, runs the calls, and repeats until it has an answer.

`agent_context` holds all that one agent has in one prompt, so `loop` needs no session or daemon.
`turn` gets one answer from the model, `context/` decides what the model is sent, and `gate` and
`permission` stand before every tool. A `subagent` is the same loop with a context of its own.
"""
