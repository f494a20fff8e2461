"""Every private name of torch that graphlab uses."""
