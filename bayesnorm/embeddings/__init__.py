"""Make scored trials from embeddings, the vectors that a matcher computes for its samples."""
