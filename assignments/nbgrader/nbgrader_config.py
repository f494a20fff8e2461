c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "autograd"

# The answer cell holds the broken step and then the solution. This takes the solution's place,
# where nbgrader would otherwise put `raise NotImplementedError()`.
c.ClearSolutions.code_stub = {"python": "# Mend the step above, and then run this cell again."}

# Importing torch on a busy machine can take more than the 30 seconds that a cell gets by default.
c.Execute.timeout = 300
