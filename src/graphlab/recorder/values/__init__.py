"""Reading what tensors hold, for a recording with `values=True`."""
