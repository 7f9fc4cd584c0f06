"""The daemon behind `lurus chat --pipe`. Its only public surface is the pipe protocol."""

KEEPER_FLAG = "--keeper"  # private: as the first argument, it makes the daemon a session's keeper
