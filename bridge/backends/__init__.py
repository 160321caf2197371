"""Back ends: legalization, code generation and runtimes for each target."""
