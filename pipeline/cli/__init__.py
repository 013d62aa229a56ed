"""The `codrive` command: the app, and a file for each command that needs one."""
