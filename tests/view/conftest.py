from browser_support import chromium  # noqa: F401
from view.pages import visit  # noqa: F401
