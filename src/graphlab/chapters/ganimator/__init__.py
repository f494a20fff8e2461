"""GANimator: two routes into the coarse stage."""

NUMBER = 6
