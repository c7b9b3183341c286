"""Wrappers that give the learners the interfaces of scikit-learn and river."""
