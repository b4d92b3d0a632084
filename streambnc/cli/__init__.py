"""The command line: one file a command. Heavy imports belong inside the commands, to keep --help quick."""
