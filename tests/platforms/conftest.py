from support.pretend_mac import mac
from support.shell_session import open_session, sandbox, session

__all__ = ["mac", "open_session", "sandbox", "session"]
