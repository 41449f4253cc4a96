"""Starting Spark, and adding jars and classes to it."""
