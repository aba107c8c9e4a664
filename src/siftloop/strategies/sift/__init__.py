"""SIFT (Fu, Kulanthaivelu and Yamada, arXiv:2609.19526)."""
