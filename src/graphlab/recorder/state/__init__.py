"""What is known of the program's nodes, saved tensors and storages. None is kept alive."""
