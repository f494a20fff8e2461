# The grading environment. Otter adds itself to it, and graphlab comes with the tests.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  # A submission's %%graphlab cells draw with these.
  - anywidget>=0.9
  - libcst>=1.4
  - matplotlib-base>=3.10
  - pygraphviz>=2
