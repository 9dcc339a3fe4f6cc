"""The rules, as data: dtypes, errors, reducers, ops and programs. Nothing here runs a kernel."""
