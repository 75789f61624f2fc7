"""Sequential tests for a change in traffic. They need no torch, and their state is plain data."""
