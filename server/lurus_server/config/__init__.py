"""The JSON files that configure lurus: settings, credentials, trust and MCP servers.

`home.Home` says where each lies, `documents.Document` reads and changes one under a lock, and
`formats` gives their shapes. It touches no other files, and does not decide what may take effect.
"""
