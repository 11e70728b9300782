"""One module for each file format. A reader says what is wrong with a file; its caller says which file."""
