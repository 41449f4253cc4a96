from tests.server.conftest import connect, data_dir, serve, serve_gated  # noqa: F401
