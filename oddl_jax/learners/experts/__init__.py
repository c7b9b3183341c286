"""One expert: its networks, its training, and scoring rows under a stack of them."""
