"""Planning a recipe, executing it through papermill, and reporting on it. No framework."""
