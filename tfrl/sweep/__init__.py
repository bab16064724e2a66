"""Many runs from one file of overrides, and one report that compares them."""
