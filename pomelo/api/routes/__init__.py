"""Each module here has a `router`. All routes outside /v1/agent are for operators alone."""
