"""The growing mixture of experts, and its four replaceable parts."""
