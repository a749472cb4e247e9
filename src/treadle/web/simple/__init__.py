"""The simple interface that the Service and the routes outside /api/v1 share: a task is a type and one value."""
