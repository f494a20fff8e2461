"""The name by which a Jupyter server's settings switch the course's home page on."""


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": "graphlab.teaching.home.server"}]
