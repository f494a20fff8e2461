# The course on a laptop or a GPU machine. Binder reads binder/environment.yml instead.
name: graphlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.13 # conda takes a CUDA build where it finds an NVIDIA driver, else a CPU build
  - cxx-compiler # for Inductor; on Windows it only finds a Visual Studio that is installed
  - anywidget>=0.9
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - libcst>=1.4
  - matplotlib-base>=3.10
  - numpy
  - pygraphviz>=2
  - setuptools
  - pip
  - pip:
      - --editable .
