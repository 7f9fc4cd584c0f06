"""`lurus review`: has the model review a change, and prints findings that CI can post and gate on.

`command` parses the flags and starts the `runner`. That gets the `diff` from the daemon, so nothing
here runs git, and cuts it into `parts`. Each part has a session of its own in a fleet. `findings`
checks the answers against the diff, and what holds makes the `report`, with what became of the
`earlier` findings. `formats` prints it, with the model's `words` made harmless.
"""
