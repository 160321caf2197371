"""TVM Relax: an `IRModule` for TVM's own tools, and a back end that builds and runs it."""
