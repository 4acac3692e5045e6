"""Wire models, errors and settings: what every other package shares."""
