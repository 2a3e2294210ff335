"""The commands: the only place where observing, planning and executing meet."""
