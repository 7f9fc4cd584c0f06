"""Runs the embedded model: llama.cpp's server in a child process of the daemon.

The daemon imports only `names`, which reads a model's name, and `server`, which starts the child.
In the child (`__main__`), `store` gets the model into the cache through `hub` and `convert`, and
`llama` serves it on loopback.
"""
