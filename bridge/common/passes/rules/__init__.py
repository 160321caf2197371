"""The built-in rules. Importing a module adds its rules to `rewriter.RULES`."""
