"""MCP servers, whose tools the model can call.

`pool` shares running servers among sessions, `server` keeps one alive, and `tools` presents what it
offers. Only `connection` and `transports` import the `mcp` package, which takes half a second.
"""
