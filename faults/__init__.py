"""Seeds the known kinds of silent conversion fault, and records which checks notice each."""
