"""What several rules share. The files beside this folder are rules, one for each kind."""
