"""Reaches providers the way companies run them: through a cloud, or with keys that expire.

`clouds` knows the addresses of Bedrock, Vertex and Azure. `tokens` gets and renews credentials,
from `apiKeyCommand` or from `fetch`, a child process that runs the vendors' own libraries.
"""
