"""The parts of ``benchmarks.everyday``.

``rows`` draws the sizes, ``source`` makes the arrays, ``jobs`` holds the calls and references,
``rehearsal`` compiles ahead and ``race`` times. The peers' forms are in ``benchmarks._peers``.
"""
