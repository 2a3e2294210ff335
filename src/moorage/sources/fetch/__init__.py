"""Downloads, git and child processes, for the command line and the operator alike."""
