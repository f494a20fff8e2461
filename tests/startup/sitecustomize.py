"""The tests, and every Python process that they start, run this first.

A full collection walks all of torch's objects, so it is made rarer. Young objects are still
collected as often as ever.
"""

import gc

gc.set_threshold(*gc.get_threshold()[:2], 200)
