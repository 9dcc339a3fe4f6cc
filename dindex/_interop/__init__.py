"""Reading the arrays of other libraries, and the names and labels of their axes."""
