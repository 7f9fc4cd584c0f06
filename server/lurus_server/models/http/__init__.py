"""A small HTTP/1.1 client for streamed answers.

`routes` parses URLs and finds the proxy and the certificate authorities, `connection` speaks to one
server, and `pool` keeps connections for reuse. `early` opens the first one before trio is loaded.
It knows nothing of providers or formats.
"""
