"""MolGAN: the accepted fix trains the generator backwards."""

NUMBER = 5
