"""Hot loops. `ops` states the language model's operations; `cpu` and `gpu` implement them.

Importing this package imports nothing else: each module pays only for its own dependencies.
"""
