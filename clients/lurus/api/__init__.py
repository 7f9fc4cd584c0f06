"""The Python API. Its public names are listed in `lurus/__init__.py`.

It runs inside the user's program, so it prints nothing and installs no signal handler. `client`
owns a daemon through `lurus.client.asynchronous`, and makes each `session`. `callbacks` and `tools`
answer the daemon with the user's functions, `options` and `result` convert arguments and outcomes,
and `script` wraps it all in one blocking call.
"""
