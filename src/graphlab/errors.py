"""The one exception and the one warning that graphlab itself raises."""


class GraphlabError(Exception):
    """Bad input. The message is one sentence that names the cause."""


class GraphlabWarning(UserWarning):
    """graphlab could not do all of its work. The watched program is not affected."""
