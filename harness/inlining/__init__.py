"""Make one text of several source files, in which each line still knows where it came from."""
