"""Leaving the notebook's objects as they were, whatever a replay does to them.

The replay works on the user's own objects. Copies of all would not do: closures, hooks and
schedulers would still point at the originals. `reach` finds the objects, and `kinds` sorts them.
Most are put back by `keeping`. For the rest the replay gets `stand_ins` and private `mappings`.
"""
