"""Code that runs inside a sandbox, shipped as source. It imports only the standard library and its siblings."""
