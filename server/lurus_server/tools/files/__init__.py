"""The work of the Read tool, and the view of the project that all file tools share."""
