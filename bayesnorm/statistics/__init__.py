"""From trials to the few mergeable numbers per model that every normaliser is built on."""
