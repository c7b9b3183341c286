"""Pretrained encoders: images and texts in, features out. They belong to the data's side and know no learner."""
