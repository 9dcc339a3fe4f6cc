"""Decide how a job runs, by pure functions from sizes and a ``Budget`` to frozen plans.

Nothing here sees an array, a task or a cluster. docs/scaling.md describes each plan.

- A *batch* is some chunks of ids, or of rows to fold, that one task takes.
- A *group* is some chunks of a table that one task reads.
- An *owner* is a group, or some chunks of a result, as the target of routed keys.
- A chunk's *location* is the worker that holds it.
"""
