"""What a model is sent: its instructions and history, and how both are kept within its window."""
