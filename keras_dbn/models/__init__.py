"""The public classes: layers that pretrain, and models made of them."""
