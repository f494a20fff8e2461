"""An SVG as an image, which is the one form of it that an untrusted notebook still shows."""

from __future__ import annotations

import base64
from html import escape


def svg_image(svg: str, description: str) -> str:
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    return f'<img alt="{escape(description)}" style="max-width:100%" src="{source}">'
