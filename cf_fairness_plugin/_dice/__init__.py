"""The two methods that the plugin adds to DiCE."""
