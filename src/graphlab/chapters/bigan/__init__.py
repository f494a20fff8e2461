"""BiGAN: the discriminator is stepped too early."""

NUMBER = 4
