"""An agent at work: it asks a model, runs the calls, and repeats until it has an answer.

`context.AgentContext` holds all that one agent has in one prompt, so `loop.run_agent` needs no
session or daemon. `turn` gets one answer from the model, `compaction` makes room for it, `gate`
and `permission` stand before every tool, and `history` derives the model's messages from the
journal's records. A subagent is the same loop with a context of its own.
"""
