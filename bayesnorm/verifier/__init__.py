"""One object for a login service: from embeddings to decisions, with templates that learn."""
