"""What every floor may use: the conversation, events, the client, the workspace, text and logs.

It imports only the protocol. `client.Client` is how the floors above reach whoever drives the
daemon without knowing of the pipe, and `reporter.Reporter` builds the events that they send.
"""
