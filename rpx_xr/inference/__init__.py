"""The one stage that turns a statistic's `Parts` into limits and tests.

`uncertainty` gives one run's interval, and `gaps` tests the gap between two runs. Both call on
`rates`, `seeds` and `student`, and `groups` joins several tasks' parts before either. `ranking` and
`gate` ask their questions of many gaps at once, and `power` asks what more data would show.
"""
