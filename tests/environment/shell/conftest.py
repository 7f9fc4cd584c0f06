from support.shell_session import gone, landlock_abi, open_session, sandbox, session

__all__ = ["gone", "landlock_abi", "open_session", "sandbox", "session"]
