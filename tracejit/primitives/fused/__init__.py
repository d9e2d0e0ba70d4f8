"""Large operations that stay one equation, so that a back end can give them a kernel of their own."""
