"""The machinery of the course: lessons, exercises and questions, their judge, and the home page.

It imports nothing here, so that `home` and the questions load without torch.
"""
