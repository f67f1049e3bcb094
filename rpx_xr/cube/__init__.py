"""The cube: its schema, its per-task form, and one task's data as the kernels take it."""
