"""Members, which each score the classes in their own way, and the ensemble that combines them."""
