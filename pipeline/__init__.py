"""The command line, the parameters, the clip format and one package per stage."""
