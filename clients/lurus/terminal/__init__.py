"""`lurus chat` at a terminal.

It owns the keyboard, the screen and the prompt history, and talks to the daemon through the
asynchronous driver.

`start` gets a daemon ready, `chat` and `conversation` speak the protocol, `transcript` turns events
into lines, and `screen` or `line_screen` shows those and reads the keyboard.
"""

from lurus.terminal.start import run

__all__ = ["run"]
