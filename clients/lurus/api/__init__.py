"""The Python API. Its public names are listed in `lurus/__init__.py`.

It runs inside the user's program, so it prints nothing and installs no signal handler. `client`
owns a daemon through `lurus.client.asynchronous`, and holds its sessions. `options` and `result`
convert arguments and outcomes, and `script` wraps it all in one blocking call.

An event takes this way. One task, in `router`, reads all that the daemon sends, also between
prompts, and never waits for the user's code. It puts the event into the `feed` of the request that
caused it, and gives it to its session's `channel`. There, `prompts` keeps track of what is open,
and `callbacks` and `tools` run the user's functions in `tasks` of their own. An event goes to
`on_event` first, then to its reader, and only then is it answered.
"""
