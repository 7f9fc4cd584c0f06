"""MCP servers: their tools, resources, prompts and questions.

`pool` shares running servers among sessions, and `server` keeps one alive. `session` is one
session's hold on them: it offers their `tools` outright, or through `lookup` where they are many or
late. Without a server, only `pool` is loaded.
Only `connection`, `transports` and `oauth` import the `mcp` package, which takes half a second.
"""
