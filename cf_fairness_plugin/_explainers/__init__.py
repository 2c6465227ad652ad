"""The classes that DiCE instantiates."""
