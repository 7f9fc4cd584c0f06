"""A small HTTP/1.1 client for streamed answers.

`address` parses URLs, `routes` finds the proxy and the certificate authorities, `connection` speaks
to one server, and `pool` keeps connections for reuse. It knows nothing of providers or formats.
"""
