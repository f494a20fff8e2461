# Binder reads only this folder. postBuild installs graphlab itself.
name: graphlab-binder
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - cxx-compiler # Inductor compiles C++ in the notebook on donated buffers
  - anywidget>=0.9
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - libcst>=1.4
  - matplotlib-base>=3.10
  - numpy
  - pygraphviz>=2
  - setuptools
  - pip
