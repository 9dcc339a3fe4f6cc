"""The rules, as data: errors, dtypes and reducers. Nothing here runs a kernel or builds a graph."""
